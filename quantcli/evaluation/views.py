"""A sample's input or answer, as text or as a picture, for --show-samples."""

import base64
import io
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from quantcli.arrays import Array

if TYPE_CHECKING:
    from PIL.Image import Image

_SIDE = 320
_MOST_NUMBERS = 6
_SPACES = str.maketrans("\u2581\u0120\u010a", "   ")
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


class Stretch(NamedTuple):
    """Tokens that belong together, such as an entity."""

    first: int
    last: int
    label: str = ""


def numbers(values: Array) -> str:
    text = ", ".join(f"{value:.4g}" for value in values[:_MOST_NUMBERS])
    return f"{text}, ..." if len(values) > _MOST_NUMBERS else text


def spelled(tokens: Sequence[int], vocabulary: Mapping[int, str]) -> str:
    return "".join(_pieces(tokens, vocabulary)).strip()


def marked(
    tokens: Sequence[int],
    vocabulary: Mapping[int, str],
    stretches: Collection[Stretch],
    others: Collection[Stretch],
) -> View:
    """The tokens' text with `stretches` marked. `others` are those of the other model."""
    pieces = _pieces(tokens, vocabulary)
    if pieces:
        pieces[0] = pieces[0].lstrip()
    starts = [0, *accumulate(map(len, pieces))]
    marks = []
    for stretch in sorted(stretches):
        start = starts[stretch.first + 1] - len(pieces[stretch.first].lstrip())
        marks.append(Mark(start, starts[stretch.last + 1], stretch.label, stretch not in others))
    return View("".join(pieces), marks=marks)


def with_changes(wanted: str, found: str) -> tuple[View, View]:
    """Two texts, with the words that differ marked in each."""
    from difflib import SequenceMatcher

    words = [list(re.finditer(r"\S+", text)) for text in (wanted, found)]
    matcher = SequenceMatcher(None, wanted.split(), found.split(), autojunk=False)
    marks: tuple[list[Mark], list[Mark]] = ([], [])
    for change, *bounds in matcher.get_opcodes():
        for side in (0, 1):
            changed = words[side][bounds[2 * side] : bounds[2 * side + 1]]
            if change != "equal" and changed:
                marks[side].append(Mark(changed[0].start(), changed[-1].end(), differs=True))
    return View(wanted, marks=marks[0]), View(found, marks=marks[1])


def _pieces(tokens: Sequence[int], vocabulary: Mapping[int, str]) -> list[str]:
    """Each token's text and the space before it, as WordPiece, SentencePiece or BPE mark it."""
    if not vocabulary:
        return [f" {token}" for token in tokens]
    pieces = [vocabulary.get(token, "?") for token in tokens]
    if "##s" in vocabulary.values():
        return [piece[2:] if piece.startswith("##") else f" {piece}" for piece in pieces]
    return [piece.translate(_SPACES) for piece in pieces]


def picture(pixels: Array, limits: tuple[float, float] | None = None) -> "Image":
    """Pixels in either layout. With no `limits` for black and white, their values are stretched."""
    from PIL import Image

    if len(pixels) <= 4:
        pixels = np.moveaxis(pixels, 0, -1)
    pixels = np.nan_to_num(pixels.astype(np.float32)).astype(np.float64)
    black, white = limits or (pixels.min(), pixels.max())
    pixels = ((pixels - black) * 255 / (white - black or 1)).clip(0, 255)
    colour = pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0]
    return Image.fromarray(colour.astype(np.uint8)).convert("RGB")


def enlarged(image: "Image") -> "Image":
    """By whole pixels, so that each can be seen."""
    times = max(1, _SIDE // max(image.size))
    return image.resize((times * image.width, times * image.height), 0)


def colour_of(number: int) -> tuple[int, ...]:
    return tuple(_COLOURS[1 + number % (len(_COLOURS) - 1)].tolist())


def with_mask(image: "Image | None", classes: Array) -> "Image":
    """Class 0 is left dark."""
    from PIL import Image

    shades = np.where(classes > 0, 1 + (classes - 1) % (len(_COLOURS) - 1), 0)
    mask = Image.fromarray(_COLOURS[shades])
    return Image.blend(image, mask.resize(image.size, 0), 0.5) if image else enlarged(mask)


def data_url(image: "Image") -> str:
    small = image.copy()
    small.thumbnail((_SIDE, _SIDE))
    file = io.BytesIO()
    small.save(file, "JPEG", quality=90, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
