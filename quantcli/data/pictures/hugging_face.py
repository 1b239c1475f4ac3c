"""Read an image processor's settings as Hugging Face's transformers does."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from quantcli.data.companions.parsing import unusable
from quantcli.data.companions.processors import ImageProcessor, Sides, SizeSetting
from quantcli.data.pictures.steps import Preprocessing, Size
from quantcli.data.reading import Reading

# Any other key that is set and not applied is warned of.
_LEAVES_PIXELS = re.compile(
    r"_.*|.*_(type|class|version)|auto_map|(input_)?data_format|device|disable_grouping|return_.*"
    r"|model_input_names|default_to_square|image_seq_length|do_convert_rgb"
    r"|format|do_convert_annotations|(do_)?reduce_labels|ignore_index|num_labels|mask_(pad_)?size"
)

# The processor classes whose pixels were compared with transformers', and what each takes for a
# key that its file leaves out. Any other class may have steps that no key shows.
_BICUBIC = {"resample": 3}
_FAMILIES: dict[str, dict[str, Any]] = {
    **{name: {} for name in ("ViT", "MobileNetV1", "MobileNetV2", "Segformer")},
    **{name: {"do_pad": True} for name in ("ConditionalDetr", "DeformableDetr", "Detr")},
    "RTDetr": {},
    **dict.fromkeys(("Bit", "Blip", "ChineseCLIP", "CLIP", "DeiT", "DPT"), _BICUBIC),
    **dict.fromkeys(("Levit", "Pvt", "Siglip"), _BICUBIC),
    **dict.fromkeys(("Beit", "OwlViT"), _BICUBIC | {"do_center_crop": False}),
    "ConvNext": _BICUBIC | {"crop_pct": 0.875},
    "EfficientNet": _BICUBIC | {"do_center_crop": False, "include_top": True},
    "MobileViT": _BICUBIC | {"do_flip_channel_order": True},
    "PoolFormer": _BICUBIC | {"crop_pct": 0.9},
}
# For files that name no class. Other models' processors have the model's own name.
_BORROWED = {"resnet": "ConvNext", "regnet": "ConvNext", "swin": "ViT", "dinov2": "Bit"}


def processor_steps(
    path: Path, processor: ImageProcessor, steps: Preprocessing, reading: Reading
) -> Preprocessing:
    if not processor.class_name:
        implied = _implied_family(reading.companions.hints.model.model_type or "")
        processor = msgspec.structs.replace(processor, image_processor_type=implied)
    processor = _with_class_defaults(processor)
    try:
        steps = _with_colours(_with_geometry(steps, processor), processor)
        if processor.do_pad and processor.pad_size:
            steps = replace(steps, pad=_size(processor.pad_size))
    except ValueError as error:
        raise unusable(path, f"is not an image processor's settings ({error})") from error
    if ignored := _not_applied(processor):
        reading.warnings.append(
            f"{path}: {', '.join(ignored)} not applied. Use --loader to match it exactly."
        )
    return steps


def _implied_family(model_type: str) -> str:
    own = (name for name in _FAMILIES if name.lower() == re.sub("[_-]", "", model_type))
    return next(own, _BORROWED.get(model_type, ""))


def _with_class_defaults(processor: ImageProcessor) -> ImageProcessor:
    defaults = {"resample": 2, "do_center_crop": True} | _FAMILIES.get(processor.family, {})
    unset = {key: value for key, value in defaults.items() if getattr(processor, key) is None}
    return msgspec.structs.replace(processor, **unset)


def _not_applied(processor: ImageProcessor) -> list[str]:
    ignored = []
    # With no size, DETR pads to a batch's largest image, and ours are all one size.
    if processor.do_pad and not (processor.pad_size or processor.family.endswith("Detr")):
        ignored.append("do_pad")
    if processor.pad_size and processor.do_pad is None:
        ignored.append("pad_size")
    if processor.ensure_multiple_of > 1:
        ignored.append("ensure_multiple_of")
    ignored += [key for key in processor.other_keys if not _LEAVES_PIXELS.fullmatch(key)]
    if processor.family and processor.family not in _FAMILIES:
        ignored.append(f"any steps of {processor.class_name}'s own")
    return ignored


def _with_colours(steps: Preprocessing, processor: ImageProcessor) -> Preprocessing:
    steps = replace(steps, bgr=bool(processor.do_flip_channel_order or processor.do_flip_channels))
    if processor.do_rescale:
        offset = -1 if processor.rescale_offset else 0
        steps = replace(steps, scale=processor.rescale_factor, offset=offset)
    else:
        steps = replace(steps, scale=1)
    normalizes = processor.do_normalize
    if normalizes is None:
        normalizes = processor.image_mean is not None
    # MobileViT's file lists a mean and a std that its processor never uses.
    if normalizes and processor.family != "MobileViT":
        steps = replace(steps, mean=_floats(processor.image_mean), std=_floats(processor.image_std))
    if processor.include_top:  # EfficientNet divides by the std once more
        again = _floats(processor.image_std)
        squared = tuple(value * value for value in again)
        steps = replace(steps, std=squared if steps.std == again else again)
    return steps


def _with_geometry(steps: Preprocessing, processor: ImageProcessor) -> Preprocessing:
    steps = replace(steps, resample=processor.resample or 0)
    if processor.do_center_crop and processor.crop_size is not None:
        steps = replace(steps, crop=_size(processor.crop_size))
    if processor.size is None or not processor.do_resize:
        return steps
    size = _as_sides(processor.size, processor, is_cropped=bool(steps.crop))
    if size.max_height:
        return replace(steps, within=(_side(size.max_height), _side(size.max_width)))
    if size.height:
        height, width = _size(size)
        if not processor.crop_pct:
            return replace(steps, stretch=(height, width))
        if height != width:
            share = processor.crop_pct
            return replace(steps, stretch=_size([height / share, width / share]))
        size = Sides(shortest_edge=height)
    if size.shortest_edge:
        return _by_short_side(steps, size, processor)
    longest = _side(size.longest_edge)
    return replace(steps, short_side=longest, long_side=longest)


def _as_sides(size: SizeSetting, processor: ImageProcessor, *, is_cropped: bool) -> Sides:
    """Older files give a plain number, and leave its meaning to the processor's class."""
    if isinstance(size, Sides):
        return size
    if isinstance(size, list):
        height, width = _size(size)
        return Sides(height=height, width=width)
    crops_after = is_cropped and processor.family not in ("DeiT", "Beit", "EfficientNet")
    if crops_after or processor.crop_pct or processor.max_size or processor.family == "Levit":
        return Sides(shortest_edge=size, longest_edge=processor.max_size)
    return Sides(height=size, width=size)


def _by_short_side(steps: Preprocessing, size: Sides, processor: ImageProcessor) -> Preprocessing:
    side = _side(size.shortest_edge)
    if processor.family == "Levit":  # its size is the crop's, and it resizes to 256/224 of that
        crop = (side, side) if processor.do_center_crop else None
        return replace(steps, short_side=int(256 / 224 * side), crop=steps.crop or crop)
    if not processor.crop_pct:
        longest = _side(size.longest_edge) if size.longest_edge else None
        return replace(steps, short_side=side, long_side=longest)
    if side >= 384 and not steps.crop:  # ConvNeXt's processor does not crop large images
        return replace(steps, stretch=(side, side))
    short_side = _side(side / processor.crop_pct)
    return replace(steps, short_side=short_side, crop=steps.crop or (side, side))


def _size(value: SizeSetting) -> Size:
    if isinstance(value, Sides):
        return _side(value.height), _side(value.width)
    if isinstance(value, list):
        height, width = value
        return _side(height), _side(width)
    return _side(value), _side(value)


def _side(value: float | None) -> int:
    if value is None or not 1 <= value < 2**32:
        raise ValueError("a size lacks a side, or has one that no image can have")
    return int(value)


def _floats(value: float | list[float] | None) -> tuple[float, ...]:
    if value is None:
        raise ValueError("it normalizes, and has no image_mean or image_std")
    return tuple(value) if isinstance(value, list) else (value,)
