"""The steps that turn an image into a tensor, as plain data that can describe itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

Size: TypeAlias = tuple[int, int]  # height, width

FILTERS = ("nearest", "Lanczos", "bilinear", "bicubic", "box", "Hamming")  # by Pillow's numbers


@dataclass(frozen=True)
class Preprocessing:
    """The steps, in order. At most one of the first five is set."""

    stretch: Size | None = None
    letterbox: Size | None = None
    within: Size | None = None  # the aspect is kept
    short_side: int | None = None
    height: int | None = None  # the width follows, as for lines of text
    long_side: int | None = None  # a cap that goes with `short_side`
    resample: int = 2
    antialias: bool = True  # without it, bilinear as in OpenCV
    crop: Size | None = None
    crop_rounds: bool = False  # an odd margin, as torchvision does; else it is rounded down
    channels: int = 3
    bgr: bool = False
    scale: float = 1 / 255
    offset: float = 0.0  # added after the scale: the value of black
    mean: Sequence[float] = (0.0,)  # in the model's channel order
    std: Sequence[float] = (1.0,)
    pad: Size | None = None  # with zeros, below and to the right
    channels_last: bool = False

    @property
    def size(self) -> Size | None:
        return self.pad or self.crop or self.stretch or self.letterbox

    def __str__(self) -> str:
        resizes = {
            "resize to": self.stretch,
            "letterbox to": self.letterbox,
            "fit within": self.within,
            "short side to": self.short_side,
            "height to": self.height,
        }
        method = FILTERS[self.resample] if self.antialias else "bilinear, no antialiasing"
        steps = [f"{step} {joined(size, 'x')} ({method})" for step, size in resizes.items() if size]
        if self.long_side:
            steps.append(f"long side at most {self.long_side}")
        if self.crop:
            steps.append(f"centre crop {joined(self.crop, 'x')}")
        colour = "BGR" if self.bgr else "RGB"
        steps.append({1: "greyscale", 3: colour, 4: f"{colour}A"}[self.channels])
        steps.append(f"values {self.offset:.4g} to {255 * self.scale + self.offset:.4g}")
        if any(self.mean) or set(self.std) != {1}:
            steps.append(f"mean {joined(self.mean, ' ')}, std {joined(self.std, ' ')}")
        if self.pad:
            steps.append(f"padded to {joined(self.pad, 'x')}")
        return ", ".join([*steps, "NHWC" if self.channels_last else "NCHW"])


def joined(values: Sequence[float] | float, separator: str) -> str:
    numbers = values if isinstance(values, Sequence) else [values]
    return separator.join(f"{number:g}" for number in numbers)
