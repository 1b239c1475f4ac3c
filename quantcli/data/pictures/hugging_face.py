"""Read an image processor's settings as Hugging Face's transformers does."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from quantcli.data.pictures.steps import FILTERS, Preprocessing, Size
from quantcli.data.reading import Reading
from quantcli.errors import InputError, first_line
from quantcli.files import read_text

# Any key that is set and matches neither of these is warned of.
_APPLIED = re.compile(
    r"do_(resize|center_crop|rescale|normalize|flip_channel_order|flip_channels|convert_rgb)"
    r"|(crop_|max_)?size|crop_pct|resample|rescale_(factor|offset)|image_(mean|std)|include_top"
)
_LEAVES_PIXELS = re.compile(
    r"_.*|.*_(type|class|version)|auto_map|(input_)?data_format|device|disable_grouping|return_.*"
    r"|model_input_names|default_to_square|image_seq_length"
    r"|format|do_convert_annotations|(do_)?reduce_labels|ignore_index|num_labels|mask_(pad_)?size"
)

# The processor classes whose pixels were compared with transformers', and what each takes for a
# key that its file leaves out. Any other class may have steps that no key shows.
_BICUBIC = {"resample": 3}
_FAMILIES: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("ViT", "MobileNetV1", "MobileNetV2", "Segformer")},
    **{name: {} for name in ("ConditionalDetr", "DeformableDetr", "Detr", "RTDetr")},
    **dict.fromkeys(("Bit", "Blip", "ChineseCLIP", "CLIP", "DeiT", "DPT"), _BICUBIC),
    **dict.fromkeys(("Levit", "Pvt", "Siglip"), _BICUBIC),
    **dict.fromkeys(("Beit", "OwlViT"), _BICUBIC | {"do_center_crop": False}),
    "ConvNext": _BICUBIC | {"crop_pct": 0.875},
    "EfficientNet": _BICUBIC | {"do_center_crop": False, "include_top": True},
    "MobileViT": _BICUBIC | {"do_flip_channel_order": True},
    "PoolFormer": _BICUBIC | {"crop_pct": 0.9},
}


def find_processor(reading: Reading) -> Path | None:
    """transformers 5 nests the settings in processor_config.json, and prefers that file."""
    given = reading.config.preprocessor
    for place in reading.places(given, "processor_config.json"):
        with suppress(OSError, ValueError, TypeError):  # earlier versions put other things in it
            if "image_processor" in json.loads(read_text(place)):
                return reading.companion(str(place), place.name)
    return reading.companion(given, "preprocessor_config.json")


def read_processor(path: Path, steps: Preprocessing, reading: Reading) -> Preprocessing:
    try:
        settings = json.loads(read_text(path))
        settings = settings.get("image_processor", settings)
        settings = {key: value for key, value in settings.items() if value is not None}
        if not {"size", "crop_size", "image_mean", "do_resize", "do_rescale"} & set(settings):
            raise ValueError("it has no size or image_mean")
        kind = settings.get("image_processor_type") or settings.get("feature_extractor_type", "")
        family = re.sub("(ImageProcessor|FeatureExtractor).*", "", kind)
        settings = _FAMILIES.get(family, {}) | settings
        steps = _colours(settings, family, _geometry(settings, family, steps))
        ignored = _not_applied(settings, family)
    except (OSError, ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise InputError(
            f"{path}: is not an image processor's settings ({first_line(error)}). Give another "
            "with --preprocessor."
        ) from error
    if family and family not in _FAMILIES:
        ignored.append(f"any steps of {kind}'s own")
    if ignored:
        reading.warnings.append(
            f"{path}: {', '.join(ignored)} not applied. Use --loader to match it exactly."
        )
    return steps


def _not_applied(settings: Mapping[str, Any], family: str) -> list[str]:
    idle = {"ensure_multiple_of"} if settings.get("ensure_multiple_of") == 1 else set()
    if family.endswith("Detr"):  # it pads to a batch's largest image, and ours are all one size
        idle.add("do_pad")
    if not settings.get("do_pad", True):
        idle.add("pad_size")
    known = [key for key in settings if _APPLIED.fullmatch(key) or _LEAVES_PIXELS.fullmatch(key)]
    return [key for key, value in settings.items() if value and key not in {*known, *idle}]


def _colours(settings: Mapping[str, Any], family: str, steps: Preprocessing) -> Preprocessing:
    steps = replace(
        steps, bgr=bool(settings.get("do_flip_channel_order") or settings.get("do_flip_channels"))
    )
    if settings.get("do_rescale", True):
        offset = -1 if settings.get("rescale_offset") else 0
        steps = replace(steps, scale=float(settings.get("rescale_factor", 1 / 255)), offset=offset)
    else:
        steps = replace(steps, scale=1)
    # MobileViT's file lists a mean and a std that its processor never uses.
    if settings.get("do_normalize", "image_mean" in settings) and family != "MobileViT":
        mean, std = (_floats(settings[key]) for key in ("image_mean", "image_std"))
        steps = replace(steps, mean=mean, std=std)
    if settings.get("include_top"):  # EfficientNet divides by the std once more
        again = _floats(settings["image_std"])
        squared = tuple(value * value for value in again)
        steps = replace(steps, std=squared if steps.std == again else again)
    return steps


def _geometry(settings: Mapping[str, Any], family: str, steps: Preprocessing) -> Preprocessing:
    steps = replace(steps, resample=range(len(FILTERS))[settings.get("resample", 2)])
    if settings.get("do_center_crop", True) and "crop_size" in settings:
        steps = replace(steps, crop=_size(settings["crop_size"]))
    size = settings.get("size")
    if size is None or not settings.get("do_resize", True):
        return steps
    if isinstance(size, int):  # older files leave its meaning to the processor's class
        cropped = steps.crop and family not in ("DeiT", "Beit", "EfficientNet")
        if cropped or "crop_pct" in settings or "max_size" in settings or family == "Levit":
            size = {"shortest_edge": size, "longest_edge": settings.get("max_size")}
    if not isinstance(size, Mapping) or size.get("height"):
        height, width = _size(size)
        if "crop_pct" not in settings:
            return replace(steps, stretch=(height, width))
        if height != width:
            share = settings["crop_pct"]
            return replace(steps, stretch=_size((height / share, width / share)))
        size = {"shortest_edge": height}
    if not size.get("shortest_edge"):
        return replace(
            steps, short_side=_side(size["longest_edge"]), long_side=size["longest_edge"]
        )
    side, longest = _side(size["shortest_edge"]), size.get("longest_edge")
    if family == "Levit":  # its size is the crop's, and it resizes to 256/224 of that
        crop = (side, side) if settings.get("do_center_crop", True) else None
        return replace(steps, short_side=int(256 / 224 * side), crop=steps.crop or crop)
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
