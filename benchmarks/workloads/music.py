"""Music to notes with Spotify's Basic Pitch, on synthetic plucked tones."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.arrays import Array
from benchmarks.workloads.folder import Batch, write_batches, write_truth
from benchmarks.workloads.wheels import read_from_wheel

SAMPLE_RATE = 22_050
WINDOW = 43_844  # samples, as the model takes them
NOTES_A_CLIP = 7
HARMONICS = np.arange(1, 7)


def plucked(rng: np.random.Generator) -> Array:
    """One note from C2 to C6, whose higher harmonics die away sooner."""
    hertz = 440 * 2 ** ((rng.integers(36, 85) - 69) / 12)
    seconds = np.arange(int(rng.uniform(0.3, 0.7) * SAMPLE_RATE))[:, None] / SAMPLE_RATE
    partials = np.sin(2 * np.pi * hertz * HARMONICS * seconds) / HARMONICS
    tone = (partials * np.exp(-1.5 * HARMONICS * seconds)).sum(1)
    fade = np.linspace(0, 1, 100)  # an abrupt edge would click
    tone[: len(fade)] *= fade
    tone[-len(fade) :] *= fade[::-1]
    return rng.uniform(0.4, 1) * tone


def clips(count: int, seed: int) -> Iterator[Batch]:
    """Overlapping notes over faint noise, with peaks from -30 to -3 dB of full scale."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        wave = rng.normal(0, 0.003, WINDOW)
        for _ in range(NOTES_A_CLIP):
            tone = plucked(rng)
            start = rng.integers(WINDOW - len(tone))
            wave[start : start + len(tone)] += tone
        wave *= 10 ** (rng.uniform(-30, -3) / 20) / np.abs(wave).max()
        yield {"serving_default_input_2:0": wave.astype(np.float32)[None, :, None]}


def pitch(data: Path, out: Path) -> None:
    model = read_from_wheel("basic-pitch==0.4.0", "basic_pitch/saved_models/icassp_2022/nmp.onnx")
    (out / "model.onnx").write_bytes(model)
    write_batches(out / "calib", clips(64, seed=0))
    write_batches(out / "test", clips(120, seed=1))
    write_truth(out, "notes")
