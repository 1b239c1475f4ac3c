"""The settings, in parts. A step's signature names the one part that it reads."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from quantcli.config.values import convert_fields
from quantcli.errors import InputError

Effort: TypeAlias = Literal["balanced", "fast", "thorough"]
Placement: TypeAlias = Literal["auto", "all"]
Method: TypeAlias = Literal["auto", "minmax", "moving-average", "percentile", "entropy", "mse"]
Mode: TypeAlias = Literal["static", "dynamic", "weights"]
WeightType: TypeAlias = Literal["int8", "int4", "q4_0", "q4_1", "q8_0", "fp16", "fp8"]
FloatType: TypeAlias = Literal["fp32", "fp16"]
TargetName: TypeAlias = Literal["ort-cpu", "ort-vnni", "tensorrt", "openvino", "qnn"]
Delimiter: TypeAlias = Literal["comma", "semicolon", "tab", "bar", "space", "none"]
TaskName: TypeAlias = Literal[
    "auto",
    "classification",
    "embedding",
    "ranking",
    "detection",
    "segmentation",
    "ctc",
    "language-model",
    "generation",
    "audio",
    "tensor",
]
Granularity: TypeAlias = Literal["channel", "tensor"]
Algorithm: TypeAlias = Literal[
    "folding",
    "equalization",
    "extremes",
    "clipping",
    "gptq",
    "adaround",
    "bias-correction",
    "guard",
]
Precision: TypeAlias = Literal[
    "float32",  # left alone
    "int8",  # integer kernel, calibrated ranges
    "int8-dynamic",  # integer kernel, ranges found at run time
    "int8-token",  # the same, with a range for each token
    "int8-weights",  # stored in 8 bits, computed in float
    "int8-block",  # from here to q8_0: blocks on MatMulNBits
    "int4",
    "q4_0",
    "q4_1",
    "q8_0",
    "fp16",  # stored in 16 bits, computed in float
    "fp8",  # E4M3 weights and inputs, with calibrated ranges
    "uint16",  # a table that is looked up as integers
]


# A description finishes the sentence "--flag: must be ...".
_ABOVE_ZERO = Meta(gt=0, description="above 0")
Count: TypeAlias = Annotated[int, _ABOVE_ZERO]
Amount: TypeAlias = Annotated[float, _ABOVE_ZERO]
NonEmptyPath: TypeAlias = Annotated[
    str, Meta(min_length=1, description="a path (if the path is empty, is a shell variable unset?)")
]
_Function: TypeAlias = Annotated[
    str, Meta(pattern=r"^.+:[^\W\d]\w*$", description="of the form FILE.py:FUNCTION")
]
_Release: TypeAlias = Annotated[
    str, Meta(pattern=r"^1\.\d{1,3}(\.\d{1,3})?$", description="a release, such as 1.20")
]
_Percentile = Meta(gt=50, le=100, description="above 50 and at most 100, such as 99.99")
_Share = Meta(gt=0, le=1, description="above 0 and at most 1")
_Hertz = Meta(ge=1000, le=384_000, description="in hertz, from 1000 to 384000")
_PerChannel = Meta(min_length=1, description="one number, or one for each channel")

GGML_NAMES = ("q4_0", "q4_1", "q8_0")
ONNX_RUNTIME_TARGETS = ("ort-cpu", "ort-vnni")
_PORTABLE = ("float32", "fp16", "int8", "int8-weights")
_ON_ONNX_RUNTIME = (*_PORTABLE, "int8-dynamic", "int8-token", "int8-block", "int4", *GGML_NAMES)
PRECISIONS: dict[TargetName, tuple[str, ...]] = {  # that each target runs
    "ort-cpu": _ON_ONNX_RUNTIME,
    "ort-vnni": _ON_ONNX_RUNTIME,
    "openvino": _PORTABLE,
    "tensorrt": (*_PORTABLE, "fp8", "int4"),
    "qnn": (*_PORTABLE, "uint16"),
}
OLDEST_RUNTIME = (1, 16)  # no earlier ONNX Runtime has been tried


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
        _check_pattern(self.pattern, "rule pattern")
        label = f"rule {self.pattern!r}"
        if (self.precision or self.method or self.granularity or self.range) is None:
            raise InputError(
                f"{label}: sets nothing. Give it a precision, method, granularity or range."
            )
        if self.range and self.range[0] >= self.range[1]:
            raise InputError(f"{label}: its range must be [low, high], low below high.")


@dataclass(frozen=True, kw_only=True)
class _Settings:
    seed: Annotated[int, Meta(ge=0, description="0 or more")] = 0

    def __post_init__(self) -> None:
        convert_fields(self, prefix="--")


@dataclass(frozen=True, kw_only=True)
class QuantizationSettings(_Settings):
    """What to make. With no mode, `weights` implies "weights"; otherwise it is "static"."""

    mode: Mode | None = None
    weights: WeightType | None = None
    block_size: int = 32
    target: TargetName = "ort-cpu"
    float_type: FloatType = "fp32"
    oldest_runtime: _Release | None = None
    effort: Effort = "balanced"
    placement: Placement = "auto"
    method: Method = "auto"
    percentile: Annotated[float, _Percentile] = 99.999
    averaging_constant: Annotated[float, _Share] = 0.01
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    rules: Sequence[Rule] = ()
    without: Sequence[Algorithm] = ()
    calibration: str | None = None

    @property
    def effective_mode(self) -> Mode:
        stores = self.weights not in (None, "fp8") or self.only_converts
        return self.mode or ("weights" if stores else "static")

    @property
    def only_converts(self) -> bool:
        """ONNX Runtime's integer kernels compute in float32, so float16 alone asks for none."""
        asked = self.mode or self.weights or self.target not in ONNX_RUNTIME_TARGETS
        return self.float_type == "fp16" and not asked

    @property
    def oldest_release(self) -> tuple[int, int] | None:
        return (1, int(self.oldest_runtime.split(".")[1])) if self.oldest_runtime else None

    @property
    def precision(self) -> Precision:
        """What a layer gets unless a rule, its kernels or the search say otherwise."""
        if self.weights == "fp8" or self.only_converts:
            return "fp16" if self.only_converts else "fp8"
        if self.effective_mode != "weights":
            return "int8" if self.effective_mode == "static" else "int8-dynamic"
        return "int8-block" if self.weights in (None, "int8") else self.weights

    @property
    def precisions(self) -> list[Precision]:
        """All that are asked for, by the rules too."""
        return [self.precision, *(rule.precision for rule in self.rules if rule.precision)]

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("include", "exclude"):
            for pattern in getattr(self, name):
                _check_pattern(pattern, f"--{name}")
        mode, block = self.effective_mode, f"--block-size {self.block_size}"
        if self.block_size not in (16, 32, 64, 128, 256):
            raise InputError(f"{block}: must be 16, 32, 64, 128 or 256.")
        if self.weights == "fp8" and mode != "static":
            raise InputError(f"--weights fp8: it rounds inputs too. Drop --mode {mode}.")
        if (self.oldest_release or OLDEST_RUNTIME) < OLDEST_RUNTIME:
            raise InputError(
                f"--oldest-runtime {self.oldest_runtime}: models are not tried in any ONNX Runtime "
                "before 1.16. Give 1.16 or later."
            )
        if self.oldest_runtime and self.target not in ONNX_RUNTIME_TARGETS:
            raise InputError(
                f"--oldest-runtime: names a release of ONNX Runtime, which does not run a model "
                f"for --target {self.target}. Drop one or the other."
            )
        if self.weights not in (None, "int8", "fp8") and mode != "weights":
            raise InputError(
                f"--weights {self.weights}: --mode {mode} has only int8. Use --mode weights."
            )
        if {"fp8", "int8"} <= set(self.precisions):
            raise InputError("fp8 and int8: TensorRT takes one or the other. Change the rules.")
        for precision in self.precisions:
            if precision in GGML_NAMES and self.block_size != 32:
                raise InputError(
                    f"{block}: {precision} always has blocks of 32. Drop --block-size, or use "
                    "int4 or int8."
                )
            if precision not in PRECISIONS[self.target]:
                able = " or ".join(name for name in PRECISIONS if precision in PRECISIONS[name])
                raise InputError(
                    f"--target {self.target}: has no kernels for {precision}. Use --target {able}, "
                    "or static int8."
                )


@dataclass(frozen=True, kw_only=True)
class GateSettings(_Settings):
    """How a model is scored, and the limits that it must meet."""

    task: TaskName = "auto"
    strict: bool = False
    min_score: float | None = None
    min_sqnr: float | None = None
    min_agreement: float | None = None
    min_speedup: Amount | None = None
    max_size: Amount | None = None
    metric: _Function | None = None
    min_metric: float | None = None
    keep_failed: bool = False
    show_samples: Annotated[int, Meta(ge=0, le=100, description="from 0 to 100")] = 0

    @property
    def gates_accuracy(self) -> bool:
        limits = self.min_score, self.min_sqnr, self.min_agreement, self.min_metric
        return self.strict or any(limit is not None for limit in limits)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, limit in (("score", self.min_score), ("agreement", self.min_agreement)):
            if limit and not 1 < limit <= 100:
                raise InputError(
                    f"--min-{name}: must be a percentage from 0 to 100, such as 99, not {limit:g}."
                )
        if self.min_metric is not None and self.metric is None:
            raise InputError(
                "--min-metric: there is no metric to gate. Add --metric FILE.py:FUNCTION."
            )


@dataclass(frozen=True, kw_only=True)
class DataSettings(_Settings):
    """Where batches come from, and how files become them."""

    data: Sequence[NonEmptyPath] = ()
    eval_data: Sequence[NonEmptyPath] = ()
    labels: str | None = None
    loader: _Function | None = None
    batch_size: Count | None = None
    limit: Count | None = None
    skip_bad: bool = False

    # By input name. A shape is spelled "1x8:128", and may change the model's own.
    random: Count | None = None
    shape: Mapping[str, str] = field(default_factory=dict, hash=False)
    range: Mapping[str, tuple[float, float]] = field(default_factory=dict, hash=False)

    # Images.
    preprocessor: str | None = None  # a preprocessor_config.json
    image_size: tuple[Count, Count] | None = None  # height, width
    fit: Literal["crop", "resize", "letterbox"] | None = None
    resize: Count | None = None  # the short side, before the crop
    mean: Annotated[Sequence[float], _PerChannel] | None = None
    std: Annotated[Sequence[Amount], _PerChannel] | None = None
    pixel_range: tuple[float, float] | None = None  # black and white, before any mean and std
    layout: Literal["nchw", "nhwc"] | None = None
    channel_order: Literal["rgb", "bgr"] | None = None

    # Audio.
    sample_rate: Annotated[int, _Hertz] | None = None

    # Text.
    tokenizer: str | None = None
    column: Sequence[str] = ()
    max_length: Count | None = None
    keep_lines: bool = False  # and do not join a language model's text into windows
    encoding: str | None = None
    delimiter: Delimiter | None = None
    header: Literal["yes", "no"] | None = None

    @property
    def names_data(self) -> bool:
        return bool(self.data or self.loader or self.random)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, (low, high) in self.range.items():
            if low > high:
                raise InputError(f"--range {name}: {low:g} is above {high:g}. Write LOW:HIGH.")
        try:
            "".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InputError(
                f"--encoding {self.encoding}: is not a text encoding. Give a name that Python "
                "knows, such as cp1251 or shift_jis."
            ) from None


@dataclass(frozen=True, kw_only=True)
class RunSettings(_Settings):
    """Where a model runs, and with how much memory and scratch space."""

    provider: Literal["cpu", "cuda"] = "cpu"
    threads: Count | None = None
    sample_limit: Amount = 2048  # MB of layer inputs that searches may keep in scratch files
    memory_limit: Amount | None = None  # MB of activations alive at once
    shard: tuple[int, int] | None = None  # I of N, from 1
    resume: bool = False
    time_limit: Amount | None = None  # seconds
    scheduler: str | None = None
    custom_ops: Sequence[NonEmptyPath] = ()  # ONNX Runtime operator libraries

    def __post_init__(self) -> None:
        super().__post_init__()
        index, count = self.shard or (1, 1)
        if not 1 <= index <= count:
            raise InputError(
                f"--shard {index}/{count}: shards count from 1, so I/N needs 1 <= I <= N."
            )


def _check_pattern(pattern: str, label: str) -> None:
    if not pattern:
        # Usually an unset shell variable, and it would match every layer.
        raise InputError(f"{label}: the pattern is empty. To match every layer, write '.*'.")
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        raise InputError(
            f"{label}: {pattern!r} is not a regular expression ({error}). Write .* for any text, "
            "and a backslash before a literal bracket."
        ) from None
