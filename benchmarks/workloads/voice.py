"""Speech synthesis with a Piper voice, on phonemes from espeak-ng."""

import json
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks.workloads.folder import Batch, write_batches, write_truth
from benchmarks.workloads.phrases import plain_words

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# Noise in the sound, pace, and noise in the durations. Without noise, every run is the same.
SCALES = np.array([0, 1, 0], np.float32)


def phoneme_ids(phrase: str, ids: Mapping[str, list[int]]) -> list[int]:
    """Piper's format: a start mark, the phonemes and an end mark, with padding between them."""
    command = ["espeak-ng", "-q", "--ipa", "-v", "en", phrase]
    spoken = subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout
    phonemes = [symbol for symbol in " ".join(spoken.split()) if symbol in ids]
    return [number for symbol in "_".join(["^", *phonemes, "$"]) for number in ids[symbol]]


def requests(
    words: list[str], ids: Mapping[str, list[int]], count: int, seed: int
) -> Iterator[Batch]:
    rng = np.random.default_rng(seed)
    for _ in range(count):
        start = rng.integers(len(words) - 5)
        phonemes = phoneme_ids(" ".join(words[start : start + rng.integers(2, 5)]), ids)
        yield {
            "input": np.array([phonemes], np.int64),
            "input_lengths": np.array([len(phonemes)], np.int64),
            "scales": SCALES,
        }


def piper(data: Path, out: Path) -> None:
    for suffix in ("", ".json"):
        source = hf_hub_download("rhasspy/piper-voices", VOICE + suffix)
        shutil.copyfile(source, out / f"model.onnx{suffix}")
    ids = json.loads((out / "model.onnx.json").read_bytes())["phoneme_id_map"]
    write_batches(out / "calib", requests(plain_words(data, "valid"), ids, 32, seed=0))
    write_batches(out / "test", requests(plain_words(data, "test"), ids, 48, seed=1))
    write_truth(out, "spectra")
