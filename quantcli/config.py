"""Every setting, typed, validated once and immutable. Fields mirror the flags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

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


@dataclass(frozen=True, kw_only=True)
class Config:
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
    shape: Mapping[str, str] = field(default_factory=dict)  # input name: "1x8:128"
    range: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # for --random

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

    @property
    def effective_mode(self) -> Mode:
        return self.mode or ("weights" if self.weights else "static")
