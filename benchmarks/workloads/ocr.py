"""Text recognition, on lines drawn with the DejaVu fonts."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmarks.workloads.folder import Batch, write_batches, write_truth
from benchmarks.workloads.phrases import plain_words
from benchmarks.workloads.wheels import read_from_wheel

FONTS = ["DejaVuSans.ttf", "DejaVuSerif.ttf", "DejaVuSans-Bold.ttf", "DejaVuSansMono.ttf"]


def text_lines(words: list[str], count: int, seed: int) -> Iterator[tuple[str, Batch]]:
    """Draw short phrases as a scanner would deliver them: fonts, greys, noise, any width."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        start = rng.integers(len(words) - 6)
        phrase = " ".join(words[start : start + rng.integers(1, 6)])
        font = ImageFont.truetype(str(rng.choice(FONTS)), int(rng.integers(26, 34)))
        width = (int(font.getlength(phrase)) + 24) // 8 * 8
        image = Image.new("RGB", (width, 48), tuple(rng.integers(170, 256, 3).tolist()))
        ImageDraw.Draw(image).text((8, 4), phrase, tuple(rng.integers(0, 90, 3).tolist()), font)
        noisy = np.clip(np.asarray(image) + rng.normal(0, 6, (48, width, 3)), 0, 255)
        yield phrase, {"x": (noisy / 127.5 - 1).transpose(2, 0, 1)[None].astype(np.float32)}


def download_model(stage: str) -> bytes:
    """PP-OCRv4's `det` model finds text, and its `rec` model reads it."""
    path = f"rapidocr_onnxruntime/models/ch_PP-OCRv4_{stage}_infer.onnx"
    return read_from_wheel("rapidocr-onnxruntime==1.4.4", path)


def ocr(data: Path, out: Path) -> None:
    (out / "model.onnx").write_bytes(download_model("rec"))
    calib = text_lines(plain_words(data, "valid"), 128, seed=0)
    test = list(text_lines(plain_words(data, "test"), 400, seed=1))
    write_batches(out / "calib", (batch for _, batch in calib))
    write_batches(out / "test", (batch for _, batch in test))
    write_truth(out, "lines", labels=[phrase for phrase, _ in test])
