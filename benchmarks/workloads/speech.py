"""Speech recognition, on synthetic speech from espeak-ng."""

import subprocess
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from scipy.io import wavfile
from scipy.signal import resample_poly
from transformers import AutoModelForCTC

from benchmarks.workloads.folder import Batch, export, write_batches, write_truth
from benchmarks.workloads.phrases import plain_words

SAMPLE_RATE = 16_000
VOICES = ["en-us", "en-gb", "en-us+m3", "en-us+f3"]


def utterances(words: list[str], seed: int) -> Iterator[Batch]:
    """Phrases of 2 to 4 seconds in several voices and paces, over a little noise."""
    rng = np.random.default_rng(seed)
    while True:
        start = rng.integers(len(words) - 10)
        phrase = " ".join(words[start : start + rng.integers(5, 10)])
        voice = ["-v", str(rng.choice(VOICES)), "-s", str(rng.integers(130, 170))]
        with tempfile.NamedTemporaryFile(suffix=".wav") as file:
            subprocess.run(["espeak-ng", *voice, "-w", file.name, phrase], check=True)
            rate, samples = wavfile.read(file.name)
        if 2 <= len(samples) / rate <= 4:
            wave = resample_poly(samples.astype(np.float64), SAMPLE_RATE, rate)
            wave += rng.normal(0, 0.01 * wave.std(), len(wave))
            yield {"input_values": ((wave - wave.mean()) / wave.std())[None].astype(np.float32)}


def wav2vec2(data: Path, out: Path) -> None:
    calib = list(islice(utterances(plain_words(data, "valid"), seed=0), 32))
    write_batches(out / "calib", calib)
    write_batches(out / "test", islice(utterances(plain_words(data, "test"), seed=1), 32))
    model = AutoModelForCTC.from_pretrained(
        "facebook/wav2vec2-base-960h", attn_implementation="eager"
    )
    export(model, calib[0], {0: "batch", 1: "samples"}, out, {"logits": {0: "batch", 1: "frames"}})
    write_truth(out, "transcripts")
