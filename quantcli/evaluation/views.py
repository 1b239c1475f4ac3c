"""A sample's input or answer, as text or as a picture, for --show-samples."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from quantcli.arrays import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_SIDE = 320
_COLOURS = np.array(
    [
        (0, 0, 0),
        (230, 60, 50),
        (40, 120, 230),
        (40, 180, 90),
        (240, 180, 30),
        (170, 80, 220),
        (30, 200, 210),
    ],
    np.uint8,
)


class Mark(NamedTuple):
    """A stretch of a view's text to highlight, such as an entity or an answer."""

    start: int  # in characters
    end: int
    label: str = ""
    differs: bool = False  # the other model does not mark the same


class View(NamedTuple):
    text: str
    image: "Image | None" = None
    marks: Sequence[Mark] = ()  # in order, and none overlaps another


class ShownSample(NamedTuple):
    origin: str
    input: View
    wanted: View
    found: View


def numbers(values: Array) -> str:
    return ", ".join(f"{value:.4g}" for value in values[:6]) + ", ..." * (len(values) > 6)


def spelled(tokens: Sequence[int], vocabulary: Mapping[int, str]) -> str:
    """Pieces are joined by the marks of WordPiece, SentencePiece or byte-level BPE."""
    if not vocabulary:
        return " ".join(map(str, tokens))
    pieces = [vocabulary.get(token, "?") for token in tokens]
    if "##s" in vocabulary.values():
        return " ".join(pieces).replace(" ##", "")
    return "".join(pieces).translate(str.maketrans("\u2581\u0120\u010a", "   ")).strip()


def picture(pixels: Array) -> "Image":
    """An input in either layout. Its normalization is unknown, so its values are stretched."""
    from PIL import Image

    pixels = np.nan_to_num(np.moveaxis(pixels, 0, -1) if len(pixels) <= 4 else pixels).astype(float)
    pixels = (pixels - pixels.min()) * 255 / (np.ptp(pixels) or 1)
    colour = pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0]
    return Image.fromarray(colour.astype(np.uint8)).convert("RGB")


def with_boxes(image: "Image", boxes: Array, labels: Sequence[str]) -> "Image":
    from PIL import ImageDraw

    pen, in_pixels = ImageDraw.Draw(image), boxes[:, :4].max(initial=0) > 2
    for box, label in zip(boxes, labels, strict=True):
        corners = (box[:4] * (1 if in_pixels else np.tile(image.size, 2))).clip(-1e4, 1e4).tolist()
        colour = tuple(_COLOURS[1 + int(box[5]) % (len(_COLOURS) - 1)].tolist())
        pen.rectangle(corners, outline=colour, width=max(2, image.width // 160))
        pen.text((corners[0] + 4, corners[1] + 2), label, colour)
    return image


def with_mask(image: "Image | None", classes: Array) -> "Image":
    from PIL import Image

    shades = np.where(classes > 0, 1 + (classes - 1) % (len(_COLOURS) - 1), 0)
    mask = Image.fromarray(_COLOURS[shades])
    return Image.blend(image, mask.resize(image.size, 0), 0.5) if image else mask


def data_url(image: "Image") -> str:
    small, file = image.copy(), io.BytesIO()
    small.thumbnail((_SIDE, _SIDE))
    small.save(file, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
