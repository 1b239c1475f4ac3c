"""The settings that transformers saves for an image processor or an audio feature extractor."""

import re
from typing import Annotated, Literal, TypeAlias

import msgspec
from msgspec import Meta

_Positive: TypeAlias = Annotated[int, Meta(gt=0, le=2**20)]
_Share: TypeAlias = Annotated[float, Meta(ge=0.01, le=100)]


class Sides(msgspec.Struct, frozen=True, kw_only=True):
    height: float | None = None
    width: float | None = None
    shortest_edge: float | None = None
    longest_edge: float | None = None
    max_height: float | None = None
    max_width: float | None = None


# No bounds here: msgspec 0.23 crashes on a union of a bounded number, a pair and a struct.
SizeSetting: TypeAlias = float | list[float] | Sides


class ImageProcessor(msgspec.Struct, frozen=True, kw_only=True):
    """None stands for a key that the file leaves to the processor's class."""

    image_processor_type: str = ""
    feature_extractor_type: str = ""  # the same, in older files

    do_resize: bool = True
    size: SizeSetting | None = None
    max_size: float | None = None
    resample: Annotated[int, Meta(ge=0, le=5)] | None = None  # by Pillow's numbers
    do_center_crop: bool | None = None
    crop_size: SizeSetting | None = None
    crop_pct: Annotated[float, Meta(gt=0)] | None = None

    do_flip_channel_order: bool | None = None
    do_flip_channels: bool = False
    do_rescale: bool = True
    rescale_factor: float = 1 / 255
    rescale_offset: bool = False
    do_normalize: bool | None = None
    image_mean: float | list[float] | None = None
    image_std: float | list[float] | None = None
    include_top: bool | None = None

    do_pad: bool | None = None
    pad_size: SizeSetting | None = None
    ensure_multiple_of: int = 1

    other_keys: list[str] = []  # those that are set, and are no field here

    @property
    def class_name(self) -> str:
        return self.image_processor_type or self.feature_extractor_type

    @property
    def family(self) -> str:
        return re.sub("(ImageProcessor|FeatureExtractor).*", "", self.class_name)


class TimmConfig(msgspec.Struct, frozen=True, kw_only=True):
    """timm's `pretrained_cfg`, with its defaults."""

    input_size: tuple[int, _Positive, _Positive]  # channels, height, width
    test_input_size: tuple[int, _Positive, _Positive] | None = None
    interpolation: Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"] = (
        "bicubic"
    )
    crop_pct: _Share = 0.875
    test_crop_pct: _Share | None = None
    crop_mode: str = "center"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)


class FeatureExtractor(msgspec.Struct, frozen=True, kw_only=True):
    feature_extractor_type: str | None = None
    sampling_rate: Annotated[int, Meta(gt=0, le=384_000)] = 16_000
    do_normalize: bool | None = None
    padding_value: float = 0
    feature_size: Annotated[int, Meta(gt=0, le=1024)] = 80
    n_fft: Annotated[int, Meta(gt=1, le=8192)] = 400
    hop_length: Annotated[int, Meta(gt=0)] = 160
    chunk_length: Annotated[int, Meta(gt=0, le=600)] = 30
