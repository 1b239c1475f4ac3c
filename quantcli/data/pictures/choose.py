"""Choose the preprocessing from flags, a preprocessor_config.json, the model and defaults."""

import math
from dataclasses import replace

from quantcli.config.parts import DataSettings
from quantcli.data.conform import is_float
from quantcli.data.pictures.hugging_face import read_processor
from quantcli.data.pictures.steps import Preprocessing, joined
from quantcli.data.reading import Reading
from quantcli.data.synthetic import IMAGE_SIDE, unusual_image_size
from quantcli.errors import InputError
from quantcli.graph.signature import Port

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CROP_SHARE = 224 / 256


def choose_preprocessing(port: Port, reading: Reading) -> Preprocessing:
    """Flags win over the file, and the file over defaults. The result goes into the notes."""
    config = reading.config
    channels_last, channels, height, width = _image_axes(port, config)
    steps = Preprocessing(channels=channels, channels_last=channels_last)
    file = reading.companion(config.preprocessor, "preprocessor_config.json")
    if file:
        steps = read_processor(file, steps, reading)
    elif channels == 3:
        steps = replace(steps, mean=IMAGENET_MEAN, std=IMAGENET_STD)
    if port.dtype is not None and not is_float(port.dtype):  # the model normalises for itself
        steps = replace(steps, scale=1, mean=(128 if port.dtype == "int8" else 0,), std=(1,))
    if not file and (size := unusual_image_size(reading)):
        height, width = size if size[0] == size[1] else (size[0], None)  # lines keep their aspect
    steps = _with_geometry(steps, height, width, config, has_file=bool(file))
    steps = _with_colours(steps, config, has_file=bool(file))
    if file:
        reading.notes.append(f"Images, by {file} and any flags: {steps}.")
    else:
        reading.notes.append(
            f"Images: {steps}. What no flag set is assumed; if training differed, give "
            "--preprocessor, or --image-size, --fit, --mean and --std."
        )
    return steps


def _image_axes(port: Port, config: DataSettings) -> tuple[bool, int, int | None, int | None]:
    shape = [size if isinstance(size, int) else None for size in port.shape or [None] * 3][-3:]
    last = shape[0] not in (1, 3, 4) and shape[2] in (1, 3, 4)
    last = config.layout == "nhwc" if config.layout else last
    channels, height, width = (shape[2], *shape[:2]) if last else shape
    if channels not in (None, 1, 3, 4):
        raise InputError(
            f"The model's input {port.name!r} has {channels} channels as "
            f"{'NHWC' if last else 'NCHW'}, and images have 1, 3 or 4. Check --layout, or use "
            "--loader."
        )
    if port.shape and len(port.shape) == 3 and not last and "chan" not in str(port.shape[0]):
        channels = channels or 1  # [batch, height, width]: a grey image is a batch of one
    return last, channels or 3, height, width


def _with_geometry(
    steps: Preprocessing,
    height: int | None,
    width: int | None,
    config: DataSettings,
    has_file: bool,
) -> Preprocessing:
    asked = config.image_size
    if asked and asked != (height or asked[0], width or asked[1]):
        raise InputError(
            f"--image-size {joined(asked, 'x')}: the model takes {height or 'any'} by "
            f"{width or 'any'} pixels. Give a size that fits, or leave the option out."
        )
    base = asked or steps.size or (height or width or IMAGE_SIDE, width or height or IMAGE_SIDE)
    size = height or base[0], width or base[1]
    if has_file and not (config.fit or config.resize):
        if steps.size == size or not (asked or height or width):
            return steps
        if steps.stretch and not steps.crop:
            return replace(steps, stretch=size)
    plain = replace(steps, stretch=None, short_side=None, long_side=None, crop=None)
    if config.fit in ("resize", "letterbox") and config.resize:
        raise InputError(
            f"--resize sets the short side before a crop. Drop it or --fit {config.fit}."
        )
    if config.fit == "letterbox":
        return replace(plain, letterbox=size)
    if height and not (width or asked or config.fit or config.resize):
        return replace(plain, height=height)
    if config.fit == "crop" or config.resize or (not config.fit and size[0] == size[1]):
        share = (
            min(steps.crop) / steps.short_side if steps.crop and steps.short_side else CROP_SHARE
        )
        return replace(plain, short_side=config.resize or round(max(size) / share), crop=size)
    return replace(plain, stretch=size)


def _with_colours(steps: Preprocessing, config: DataSettings, has_file: bool) -> Preprocessing:
    steps = replace(steps, bgr=config.channel_order == "bgr" if config.channel_order else steps.bgr)
    if steps.bgr:
        steps = replace(steps, mean=steps.mean[::-1], std=steps.std[::-1])
    if config.mean is not None or config.std is not None:
        mean = config.mean or (steps.mean if has_file else (0.0,))
        std = config.std or (steps.std if has_file else (1.0,))
        # Nobody subtracts 127.5 from a value between 0 and 1.
        scale = 1 if max(*mean, *std) > 1 else steps.scale
        steps = replace(steps, mean=tuple(mean), std=tuple(std), scale=scale)
    for name, values in (("mean", steps.mean), ("std", steps.std)):
        usable = all(math.isfinite(value) and (value or name == "mean") for value in values)
        if len(values) not in (1, steps.channels) or not usable:
            raise InputError(
                f"The images' {name} is {joined(values, ' ')}. Give --{name} one finite value, or "
                f"one for each of the {steps.channels} channel(s); a std cannot be 0."
            )
    return steps
