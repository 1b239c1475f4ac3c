"""Read a preprocessor_config.json as Hugging Face's image processors do."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from quantcli.data.pictures.steps import FILTERS, Preprocessing, Size
from quantcli.data.reading import Reading
from quantcli.errors import InputError, first_line
from quantcli.files import read_text

_NOT_APPLIED = ("do_pad", "size_divisor", "keep_aspect_ratio", "do_thumbnail", "rescale_offset")


def read_processor(path: Path, steps: Preprocessing, reading: Reading) -> Preprocessing:
    try:
        settings = json.loads(read_text(path))
        settings = settings.get("image_processor", settings)
        settings = {key: value for key, value in settings.items() if value is not None}
        if not {"size", "crop_size", "image_mean", "do_resize"} & set(settings):
            raise ValueError("it has no size or image_mean")
        steps = replace(
            _geometry(settings, steps),
            resample=range(len(FILTERS))[settings.get("resample", 2)],
            bgr=bool(settings.get("do_flip_channel_order") or settings.get("do_flip_channels")),
            scale=float(settings.get("rescale_factor", 1 / 255))
            if settings.get("do_rescale", True)
            else 1,
        )
        if settings.get("do_normalize", "image_mean" in settings):
            mean, std = (_floats(settings[key]) for key in ("image_mean", "image_std"))
            steps = replace(steps, mean=mean, std=std)
    except (OSError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise InputError(
            f"{path}: is not an image processor's settings ({first_line(error)}). Give another "
            "with --preprocessor."
        ) from error
    if ignored := [key for key in _NOT_APPLIED if settings.get(key)]:
        reading.warnings.append(
            f"{path}: {', '.join(ignored)} not applied. Use --loader to match it exactly."
        )
    return steps


def _geometry(settings: Mapping[str, Any], steps: Preprocessing) -> Preprocessing:
    family = str(settings.get("image_processor_type") or settings.get("feature_extractor_type"))
    if settings.get("do_center_crop", True) and "crop_size" in settings:
        steps = replace(steps, crop=_size(settings["crop_size"]))
    size = settings.get("size")
    if size is None or not settings.get("do_resize", True):
        return steps
    if isinstance(size, int):  # older files leave its meaning to the processor's class
        cropped = steps.crop and not family.startswith(("DeiT", "Beit"))
        if cropped or "crop_pct" in settings or "max_size" in settings:
            size = {"shortest_edge": size, "longest_edge": settings.get("max_size")}
    if not isinstance(size, Mapping) or size.get("height"):
        return replace(steps, stretch=_size(size))
    if not size.get("shortest_edge"):
        return replace(
            steps, short_side=_side(size["longest_edge"]), long_side=size["longest_edge"]
        )
    side, longest = _side(size["shortest_edge"]), size.get("longest_edge")
    if "crop_pct" not in settings:
        return replace(steps, short_side=side, long_side=longest and _side(longest))
    if side >= 384 and not steps.crop:  # ConvNeXt's processor does not crop large images
        return replace(steps, stretch=(side, side))
    short_side = _side(side / settings["crop_pct"])
    return replace(steps, short_side=short_side, crop=steps.crop or (side, side))


def _size(value: Any) -> Size:
    if isinstance(value, Mapping):
        value = value["height"], value["width"]
    height, width = value if isinstance(value, list | tuple) else (value, value)
    return _side(height), _side(width)


def _side(value: Any) -> int:
    if value < 1:
        raise ValueError(f"{value} is no size")
    return int(value)


def _floats(value: Any) -> tuple[float, ...]:
    return tuple(map(float, value if isinstance(value, list) else [value]))
