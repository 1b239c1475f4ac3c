"""Decode an image and apply the preprocessing. The only module that needs Pillow."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from quantcli.arrays import Array
from quantcli.data.pictures.depth import DeepImages
from quantcli.data.pictures.steps import Preprocessing, Size, joined
from quantcli.data.reading import SampleFile, corrupt
from quantcli.errors import InputError, first_line
from quantcli.files import refuse_lfs_pointer

MAX_PIXELS = 170_000_000  # just under the point at which Pillow refuses by itself
LETTERBOX_GREY = 114  # as YOLO models are trained
# By content, whatever the name says; never the formats that Pillow hands to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_FEW_COLOURS = 64


class Picture(NamedTuple):
    pixels: Array  # in float32, and without a batch axis
    original: Size
    resized: Size  # before any crop or padding


def load_picture(path: SampleFile, steps: Preprocessing, deep: DeepImages) -> Picture:
    image = _decode(path, _MODES[steps.channels], deep)
    original = image.height, image.width
    image = _resize(image, steps, path)
    resized = image.height, image.width
    pixels = _values(_frame(image, steps, path), steps.channels)
    if steps.bgr and steps.channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][: steps.channels]]
    pixels = pixels * np.float32(steps.scale) + np.float32(steps.offset)
    pixels = (pixels - np.array(steps.mean, np.float32)) / np.array(steps.std, np.float32)
    if steps.pad:
        pixels = _padded(pixels, steps.pad, path)
    if not steps.channels_last:
        pixels = pixels.transpose(2, 0, 1)
    return Picture(pixels, original, resized)


def has_few_colours(path: SampleFile) -> bool:
    try:
        with _opened(path) as image:
            return image.convert("RGB").getcolors(_FEW_COLOURS) is not None
    except InputError:  # reported when the file's turn comes
        return False


@contextmanager
def _opened(path: SampleFile) -> Iterator[ImageFile.ImageFile]:
    Image.init()
    try:
        # Pillow warns of large images and odd metadata; our own limit is checked below.
        with (
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as stream,
            Image.open(stream, formats=[name for name in _FORMATS if name in Image.OPEN]) as image,
        ):
            _check_pixels(image.width, image.height, path)
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise _too_large(path) from error
    except UnidentifiedImageError as error:
        with path.open("rb") as file:
            refuse_lfs_pointer(path, file.read(24))
        raise corrupt(path, "is not an image, or its header is damaged") from error
    except (OSError, ValueError, TypeError, SyntaxError, EOFError, struct.error) as error:
        raise corrupt(path, f"cannot be decoded ({first_line(error)})") from error


def _decode(path: SampleFile, mode: str, deep: DeepImages) -> Image.Image:
    """In `mode`; but a deep grey image stays one channel of floats, and keeps its precision."""
    with _opened(path) as stored:
        is_deep_colour = any(";16" in str(tile.args) for tile in stored.tile)
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith(("I", "F")):
            return Image.fromarray(deep.scaled(np.asarray(image), path))
        if is_deep_colour and stored.format in ("PNG", "TIFF"):
            if deep.white:
                raise InputError(
                    f"{path}: is 16-bit colour, of which Pillow reads only the top 8 bits, so "
                    "--image-white cannot scale it. Read such images in a --loader."
                )
            colours = np.asarray(image.convert("RGB"))
            deep.see(256 * int(colours.min()), 256 * int(colours.max()) + 255, path)
        return image.convert(mode)


def _values(image: Image.Image, channels: int) -> Array:
    """As [height, width, channels], from 0 to 255."""
    values: Array = np.asarray(image, np.float32).reshape(image.height, image.width, -1)
    if image.mode == "F":
        values = values.clip(0, 255).repeat(channels, axis=2)
        values[..., 3:] = 255  # opaque
    return values


def _resize(image: Image.Image, steps: Preprocessing, path: SampleFile) -> Image.Image:
    width, height = _resized_size(image.width, image.height, steps)
    _check_pixels(width, height, path)
    size = max(width, 1), max(height, 1)
    return image.resize(size, steps.resample) if steps.antialias else _interpolate(image, *size)


def _frame(image: Image.Image, steps: Preprocessing, path: SampleFile) -> Image.Image:
    """The centre crop, or the letterbox."""
    frame = steps.crop or steps.letterbox
    if frame is None:
        return image
    height, width = frame
    _check_pixels(width, height, path)
    if steps.crop:
        spare = image.width - width, image.height - height
        left, top = (round(side / 2) if steps.crop_rounds else side // 2 for side in spare)
        return image.crop((left, top, left + width, top + height))
    grey = LETTERBOX_GREY if image.mode == "F" else (LETTERBOX_GREY,) * steps.channels
    canvas = Image.new(image.mode, (width, height), grey)
    canvas.paste(image, ((width - image.width) // 2, (height - image.height) // 2))
    return canvas


def _padded(pixels: Array, size: Size, path: SampleFile) -> Array:
    _check_pixels(*size, path)
    below = size[0] - pixels.shape[0]
    right = size[1] - pixels.shape[1]
    if below < 0 or right < 0:
        raise corrupt(path, f"is larger than the pad_size of {joined(size, 'x')} once resized")
    return np.pad(pixels, [(0, below), (0, right), (0, 0)])


def _interpolate(image: Image.Image, width: int, height: int) -> Image.Image:
    """Bilinear, between the four nearest pixels. Pillow's resize averages more when it shrinks."""
    values: Array = np.asarray(image)
    for axis, size in enumerate((height, width)):
        old = values.shape[axis]
        centres = ((np.arange(size) + 0.5) * old / size - 0.5).clip(0, old - 1)
        before = centres.astype(int)
        share = (centres - before).astype(np.float32).reshape(-1, *[1] * (values.ndim - axis - 1))
        after = values.take(before + 1, axis, mode="clip")
        values = values.take(before, axis) * (1 - share) + after * share
    return Image.fromarray(values if image.mode == "F" else np.rint(values).astype(np.uint8))


def _resized_size(width: int, height: int, steps: Preprocessing) -> tuple[int, int]:
    if steps.stretch:
        return steps.stretch[1], steps.stretch[0]
    if steps.letterbox:
        ratio = min(steps.letterbox[0] / height, steps.letterbox[1] / width)
        return round(width * ratio), round(height * ratio)
    if steps.within:
        ratio = min(steps.within[0] / height, steps.within[1] / width)
        return int(width * ratio), int(height * ratio)  # truncated, as in transformers
    if steps.height:
        return round(width * steps.height / height), steps.height
    if not steps.short_side:
        return width, height
    short, long = sorted((width, height))
    sides = steps.short_side, int(steps.short_side * long / short)  # truncated, as in torchvision
    if steps.long_side and sides[1] > steps.long_side:
        sides = round(steps.long_side * short / long), steps.long_side
    return sides if width <= height else (sides[1], sides[0])


def _check_pixels(width: int, height: int, path: SampleFile) -> None:
    if width * height > MAX_PIXELS:
        raise _too_large(path)


def _too_large(path: SampleFile) -> InputError:
    return corrupt(path, f"is over the limit of {MAX_PIXELS:,} pixels, as it is or once resized")
