"""Every setting, typed, validated once and immutable. Fields mirror the flags."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

from quantcli.config_checks import check_config, check_rule
from quantcli.config_file import read_settings
from quantcli.config_values import convert_fields
from quantcli.errors import InputError

Effort: TypeAlias = Literal["balanced", "fast", "thorough"]
Placement: TypeAlias = Literal["auto", "all"]
Method: TypeAlias = Literal["auto", "minmax", "moving-average", "percentile", "entropy", "mse"]
Mode: TypeAlias = Literal["static", "dynamic", "weights"]
WeightType: TypeAlias = Literal["int8", "int4", "q4_0", "q4_1", "q8_0", "fp16"]
TargetName: TypeAlias = Literal["ort-cpu", "ort-vnni", "tensorrt", "openvino", "qnn"]
Granularity: TypeAlias = Literal["channel", "tensor"]
Algorithm: TypeAlias = Literal[
    "folding", "equalization", "clipping", "gptq", "adaround", "bias-correction", "guard"
]
Precision: TypeAlias = Literal[
    "float32",  # left alone
    "int8",  # integer kernel, calibrated ranges
    "int8-dynamic",  # integer kernel, ranges found at run time
    "int8-weights",  # stored in 8 bits, computed in float
    "int8-block",  # from here to q8_0: blocks on MatMulNBits
    "int4",
    "q4_0",
    "q4_1",
    "q8_0",
    "fp16",  # stored in 16 bits, computed in float
]


@dataclass(frozen=True, kw_only=True)
class Rule:
    """Settings for the layers whose node or weight name matches. Later rules win."""

    pattern: str
    precision: Precision | None = None
    method: Method | None = None
    granularity: Granularity | None = None
    range: tuple[float, float] | None = None  # forced on the layer's activation input

    def __post_init__(self) -> None:
        convert_fields(self, prefix="rule ")
        check_rule(self)


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings of a run. A value may also be given as its flag spells it: `shard="1/4"`."""

    # What to make. With no mode, `weights` implies "weights"; otherwise it is "static".
    mode: Mode | None = None
    weights: WeightType | None = None
    block_size: int = 32
    target: TargetName = "ort-cpu"
    effort: Effort = "balanced"
    placement: Placement = "auto"
    method: Method = "auto"
    percentile: float = 99.999
    averaging_constant: float = 0.01
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    rules: Sequence[Rule] = ()
    without: Sequence[Algorithm] = ()

    # Gates.
    min_sqnr: float | None = None
    min_agreement: float | None = None
    min_speedup: float | None = None
    max_size: float | None = None
    metric: str | None = None  # FILE.py:FUNCTION
    min_metric: float | None = None
    keep_failed: bool = False

    # Where batches come from.
    data: Sequence[str] = ()
    eval_data: Sequence[str] = ()
    calibration: str | None = None
    labels: str | None = None
    loader: str | None = None  # FILE.py:FUNCTION
    batch_size: int | None = None
    limit: int | None = None
    seed: int = 0
    skip_bad: bool = False
    random: int | None = None
    shape: Mapping[str, str] = field(default_factory=dict, hash=False)  # input name: "1x8:128"
    range: Mapping[str, tuple[float, float]] = field(
        default_factory=dict, hash=False
    )  # for --random

    # Images.
    preprocessor: str | None = None  # a preprocessor_config.json
    image_size: tuple[int, int] | None = None  # height, width
    fit: Literal["crop", "resize", "letterbox"] | None = None
    resize: int | None = None  # the short side, before the crop
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    layout: Literal["nchw", "nhwc"] | None = None
    channel_order: Literal["rgb", "bgr"] | None = None

    # Text.
    tokenizer: str | None = None
    column: Sequence[str] = ()
    max_length: int | None = None

    # How to run.
    provider: Literal["cpu", "cuda"] = "cpu"
    threads: int | None = None
    sample_limit: float = 2048  # MB of layer inputs that searches may keep in scratch files
    memory_limit: float | None = None  # MB of activations alive at once
    shard: tuple[int, int] | None = None  # I of N, from 1
    resume: bool = False
    scheduler: str | None = None

    # What to write.
    report: Sequence[str] = ()

    def __post_init__(self) -> None:
        convert_fields(self, prefix="--")
        check_config(self)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **overrides: Any) -> Self:
        """Read a TOML file. An override replaces the file's value, unless it is None."""
        given = {name: value for name, value in overrides.items() if value is not None}
        settings = read_settings(Path(path), cls)
        try:
            return cls(**settings | given)
        except InputError as error:
            raise InputError(f"{error} (Settings come from {path} and the flags.)") from None

    def settings(self) -> dict[str, Any]:
        """Plain JSON data from which `Config(**settings)` makes an equal config."""
        return json.loads(json.dumps(asdict(self)))

    @property
    def effective_mode(self) -> Mode:
        return self.mode or ("weights" if self.weights else "static")
