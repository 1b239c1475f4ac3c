"""Choose the preprocessing from flags, a processor's file, the model's metadata and defaults."""

import math
from dataclasses import replace

from quantcli.config.data import DataSettings
from quantcli.data.companions.processors import TimmConfig
from quantcli.data.conform import is_float
from quantcli.data.dimensions import IMAGE_SIDE
from quantcli.data.pictures.hugging_face import processor_steps
from quantcli.data.pictures.steps import Preprocessing, joined
from quantcli.data.pictures.timm import timm_steps
from quantcli.data.pictures.ultralytics import read_ultralytics
from quantcli.data.reading import Reading
from quantcli.data.synthetic import unusual_image_size
from quantcli.errors import InputError
from quantcli.graph.signature import Port

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
CROP_SHARE = 224 / 256


def choose_preprocessing(port: Port, reading: Reading) -> Preprocessing:
    """Each source wins over the next. The result goes into the notes, and a guess is warned of."""
    config = reading.config
    channels_last, channels, height, width = _image_axes(port, config)
    plain = Preprocessing(channels=channels, channels_last=channels_last)
    side = config.image_size[0] if config.image_size else height
    steps, source = _declared(plain, side, reading)
    if not source and channels == 3:
        steps = replace(steps, mean=IMAGENET_MEAN, std=IMAGENET_STD)
    takes_bytes = port.dtype is not None and not is_float(port.dtype)
    if takes_bytes:  # the model normalises for itself
        mean = (128 if port.dtype == "int8" else 0,)
        steps = replace(steps, scale=1, offset=0, mean=mean, std=(1,))
    if not source and (size := unusual_image_size(reading)):
        height, width = size if size[0] == size[1] else (size[0], None)  # lines keep their aspect
    steps = _with_geometry(steps, height, width, config, declared=bool(source))
    steps = _with_colours(steps, config, declared=bool(source))
    if source:
        reading.notes.append(f"Images, by {source} and any flags: {steps}.")
    else:
        reading.notes.append(
            f"Images: {steps}. What no flag set is assumed; if training differed, give "
            "--preprocessor, or --image-size, --fit, --pixel-range, --mean and --std."
        )
    if not (source or takes_bytes or config.mean or config.std or config.pixel_range):
        guess = "ImageNet's mean and std" if channels == 3 else "values from 0 to 1"
        reading.guess(
            f"The images' preprocessing is a guess ({guess}). If the model was trained otherwise, "
            "its ranges and scores are wrong. Give --preprocessor, --pixel-range, or --mean and "
            "--std."
        )
    return steps


def _declared(
    plain: Preprocessing, side: int | None, reading: Reading
) -> tuple[Preprocessing, str | None]:
    """The steps that came with the model, and where they were found."""
    if found := reading.companions.image_processor:
        path, processor = found
        if isinstance(processor, TimmConfig):
            return timm_steps(path, processor, plain, side, reading), str(path)
        return processor_steps(path, processor, plain, reading), str(path)
    if steps := read_ultralytics(reading.model, plain):
        return steps, "the model's Ultralytics metadata"
    return plain, None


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
    declared: bool,
) -> Preprocessing:
    asked = config.image_size
    if asked and asked != (height or asked[0], width or asked[1]):
        raise InputError(
            f"--image-size {joined(asked, 'x')}: the model takes {height or 'any'} by "
            f"{width or 'any'} pixels. Give a size that fits, or leave the option out."
        )
    base = asked or steps.size or (height or width or IMAGE_SIDE, width or height or IMAGE_SIDE)
    size = height or base[0], width or base[1]
    if declared and not (config.fit or config.resize):
        if steps.size == size or not (asked or height or width):
            return steps
        if steps.within and steps.pad:
            return replace(steps, within=size, pad=size)
        if steps.stretch and not (steps.crop or steps.pad):
            return replace(steps, stretch=size)
        if steps.letterbox:
            return replace(steps, letterbox=size)
    plain = replace(steps, stretch=None, letterbox=None, within=None, short_side=None)
    plain = replace(plain, long_side=None, crop=None, pad=None)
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


def _with_colours(steps: Preprocessing, config: DataSettings, declared: bool) -> Preprocessing:
    steps = replace(steps, bgr=config.channel_order == "bgr" if config.channel_order else steps.bgr)
    if steps.bgr:
        steps = replace(steps, mean=steps.mean[::-1], std=steps.std[::-1])
    if config.pixel_range:
        black, white = config.pixel_range
        if black == white or not math.isfinite(white - black):
            raise InputError(
                f"--pixel-range {black:g}:{white:g}: give two different, finite values, such as "
                "0:255."
            )
        # A declared mean and std belong to the declared range, so they go with it.
        mean = tuple(config.mean or (0.0,))
        std = tuple(config.std or (1.0,))
        steps = replace(steps, scale=(white - black) / 255, offset=black, mean=mean, std=std)
    elif config.mean is not None or config.std is not None:
        mean = tuple(config.mean or (steps.mean if declared else (0.0,)))
        std = tuple(config.std or (steps.std if declared else (1.0,)))
        steps = replace(steps, mean=mean, std=std)
        if max(*mean, *std) > 1:  # nobody subtracts 127.5 from a value between 0 and 1
            steps = replace(steps, scale=1, offset=0)
    for name, values in (("mean", steps.mean), ("std", steps.std)):
        usable = all(math.isfinite(value) and (value or name == "mean") for value in values)
        if len(values) not in (1, steps.channels) or not usable:
            raise InputError(
                f"The images' {name} is {joined(values, ' ')}. Give --{name} one finite value, or "
                f"one for each of the {steps.channels} channel(s); a std cannot be 0."
            )
    return steps
