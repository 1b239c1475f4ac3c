"""Finding text: a map of its probability, on photographs with words drawn over them."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmarks.workloads.folder import Batch, write_batches, write_truth
from benchmarks.workloads.ocr import FONTS, download_model
from benchmarks.workloads.phrases import plain_words
from benchmarks.workloads.vision import normalized, pictures

# The model takes multiples of 32.
WIDTH = 320
HEIGHT = 256
LINE_PITCH = 48


def posters(photos: Sequence[Path], words: list[str], seed: int) -> Iterator[Batch]:
    """Each photograph is faded towards white, so that dark text can be read on all of it."""
    rng = np.random.default_rng(seed)
    white = Image.new("RGB", (WIDTH, HEIGHT), "white")
    for path in photos:
        photo = Image.open(path).convert("RGB").resize(white.size)
        poster = Image.blend(photo, white, rng.uniform(0.3, 0.8))
        for line in rng.choice(HEIGHT // LINE_PITCH, rng.integers(2, 5), replace=False):
            start = rng.integers(len(words) - 4)
            phrase = " ".join(words[start : start + rng.integers(1, 4)])
            font = ImageFont.truetype(str(rng.choice(FONTS)), int(rng.integers(14, 30)))
            corner = int(rng.integers(4, WIDTH // 3)), int(8 + line * LINE_PITCH)
            ImageDraw.Draw(poster).text(
                corner, phrase, tuple(rng.integers(0, 90, 3).tolist()), font
            )
        yield {"x": normalized(poster, 0.5, 0.5)["pixel_values"]}


def textdet(data: Path, out: Path) -> None:
    (out / "model.onnx").write_bytes(download_model("det"))
    photos = pictures(data)
    write_batches(out / "calib", posters(photos[::10][:64], plain_words(data, "valid"), seed=0))
    write_batches(out / "test", posters(photos[5::10], plain_words(data, "test"), seed=1))
    write_truth(out, "masks")
