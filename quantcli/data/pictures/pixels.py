"""Decode an image and apply the preprocessing. The only module that needs Pillow."""

import struct
import warnings

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from quantcli.arrays import Array
from quantcli.data.pictures.steps import Preprocessing
from quantcli.data.reading import SampleFile, corrupt
from quantcli.errors import InputError, first_line
from quantcli.files import refuse_lfs_pointer

MAX_PIXELS = 170_000_000  # just under the point at which Pillow refuses by itself
LETTERBOX_GREY = 114  # as YOLO models are trained
# By content, whatever the name says; never the formats that Pillow hands to other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def load_pixels(path: SampleFile, steps: Preprocessing) -> Array:
    """One sample, in float32 and without a batch axis."""
    image = _resize(_decode(path, _MODES[steps.channels]), steps, path)
    pixels: Array = np.asarray(image, np.float32).reshape(image.height, image.width, -1)
    if steps.bgr and steps.channels > 1:
        pixels = pixels[..., [2, 1, 0, 3][: steps.channels]]
    mean, std = np.array(steps.mean, np.float32), np.array(steps.std, np.float32)
    pixels = (pixels * np.float32(steps.scale) + np.float32(steps.offset) - mean) / std
    return pixels if steps.channels_last else pixels.transpose(2, 0, 1)


def _decode(path: SampleFile, mode: str) -> Image.Image:
    Image.init()
    try:
        # Pillow warns of large images and odd metadata; our own limit is checked below.
        with (
            warnings.catch_warnings(action="ignore"),
            path.open("rb") as stream,
            Image.open(stream, formats=[name for name in _FORMATS if name in Image.OPEN]) as image,
        ):
            _check_pixels(image.width, image.height, path)
            return _to_eight_bits(ImageOps.exif_transpose(image)).convert(mode)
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


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep images at 255, which turns them white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.asarray(image, np.float32))
    white = 65535 if image.mode != "F" else 1 if values.max() <= 1 else 255
    return Image.fromarray(np.rint(values.clip(0, white) * (255 / white)).astype(np.uint8))


def _resize(image: Image.Image, steps: Preprocessing, path: SampleFile) -> Image.Image:
    width, height = _resized_size(image.width, image.height, steps)
    _check_pixels(width, height, path)
    size = max(width, 1), max(height, 1)
    image = image.resize(size, steps.resample) if steps.antialias else _interpolate(image, *size)
    if not (frame := steps.crop or steps.letterbox):
        return image
    _check_pixels(*frame, path)
    left, top = (image.width - frame[1]) // 2, (image.height - frame[0]) // 2
    if steps.crop:
        return image.crop((left, top, left + frame[1], top + frame[0]))
    canvas = Image.new(image.mode, frame[::-1], (LETTERBOX_GREY,) * steps.channels)
    canvas.paste(image, ((frame[1] - image.width) // 2, (frame[0] - image.height) // 2))
    return canvas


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
    return Image.fromarray(np.rint(values).astype(np.uint8))


def _resized_size(width: int, height: int, steps: Preprocessing) -> tuple[int, int]:
    if steps.stretch:
        return steps.stretch[1], steps.stretch[0]
    if steps.letterbox:
        ratio = min(steps.letterbox[0] / height, steps.letterbox[1] / width)
        return round(width * ratio), round(height * ratio)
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
