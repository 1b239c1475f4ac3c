"""The settings that say what to make."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta

from quantcli.config.part import Part
from quantcli.config.targets import GGML_NAMES, TARGETS, TargetName
from quantcli.config.values import convert_fields
from quantcli.errors import InputError

Effort: TypeAlias = Literal["balanced", "fast", "thorough"]
Placement: TypeAlias = Literal["auto", "all"]
Method: TypeAlias = Literal["auto", "minmax", "moving-average", "percentile", "entropy", "mse"]
Mode: TypeAlias = Literal["static", "dynamic", "weights"]
WeightType: TypeAlias = Literal["int8", "int4", "q4_0", "q4_1", "q8_0", "fp16", "fp8"]
FloatType: TypeAlias = Literal["fp32", "fp16"]
Granularity: TypeAlias = Literal["channel", "tensor"]
Algorithm: TypeAlias = Literal[
    "folding",
    "centring",
    "equalization",
    "extremes",
    "clipping",
    "task-ranges",
    "gptq",
    "adaround",
    "bias-correction",
    "guard",
    "unsmoothing",
    "packing",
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

_Release: TypeAlias = Annotated[
    str, Meta(pattern=r"^1\.\d{1,3}(\.\d{1,3})?$", description="a release, such as 1.20")
]
_Percentile = Meta(gt=50, le=100, description="above 50 and at most 100, such as 99.99")
_Share = Meta(gt=0, le=1, description="above 0 and at most 1")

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
class QuantizationSettings(Part):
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
    drop_padding: bool = False

    @property
    def effective_mode(self) -> Mode:
        stores = self.weights not in (None, "fp8") or self.only_converts
        return self.mode or ("weights" if stores else "static")

    @property
    def only_converts(self) -> bool:
        """ONNX Runtime's integer kernels compute in float32, so float16 alone asks for none."""
        asked = self.mode or self.weights or not TARGETS[self.target].in_onnx_runtime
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
        mode = self.effective_mode
        block = f"--block-size {self.block_size}"
        if self.block_size not in (16, 32, 64, 128, 256):
            raise InputError(f"{block}: must be 16, 32, 64, 128 or 256.")
        if self.weights == "fp8" and mode != "static":
            raise InputError(f"--weights fp8: it rounds inputs too. Drop --mode {mode}.")
        if (self.oldest_release or OLDEST_RUNTIME) < OLDEST_RUNTIME:
            raise InputError(
                f"--oldest-runtime {self.oldest_runtime}: models are not tried in any ONNX Runtime "
                "before 1.16. Give 1.16 or later."
            )
        if self.oldest_runtime and not TARGETS[self.target].in_onnx_runtime:
            raise InputError(
                f"--oldest-runtime: names a release of ONNX Runtime, which does not run a model "
                f"for --target {self.target}. Drop one or the other."
            )
        if self.drop_padding:
            self._check_drop_padding()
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
            if precision not in TARGETS[self.target].formats:
                able = " or ".join(name for name in TARGETS if precision in TARGETS[name].formats)
                raise InputError(
                    f"--target {self.target}: has no kernels for {precision}. Use --target {able}, "
                    "or static int8."
                )

    def _check_drop_padding(self) -> None:
        if "packing" in self.without:
            raise InputError(
                "--drop-padding: --without packing turns it off. Drop one or the other."
            )
        if not TARGETS[self.target].in_onnx_runtime or self.float_type == "fp16":
            raise InputError(
                "--drop-padding: is written for ONNX Runtime's float32 CPU kernels. Use --target "
                "ort-cpu or ort-vnni, and no --float-type fp16."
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
