"""Which values of the right type are still wrong, alone or together."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from quantcli.errors import InputError

if TYPE_CHECKING:
    from quantcli.config import Config, Rule

_GGML = ("q4_0", "q4_1", "q8_0")
_ONNX_RUNTIME_ONLY = ("int8-dynamic", "int8-block", "int4", *_GGML)

_Bound = tuple[Callable[[float], bool], str]
_POSITIVE: _Bound = (lambda value: value > 0, "above 0")
_BOUNDS: dict[str, _Bound] = {
    "block_size": (lambda value: value in (16, 32, 64, 128, 256), "16, 32, 64, 128 or 256"),
    "percentile": (lambda value: 50 < value <= 100, "above 50 and at most 100, such as 99.99"),
    "averaging_constant": (lambda value: 0 < value <= 1, "above 0 and at most 1"),
    "min_agreement": (
        lambda value: value == 0 or 1 < value <= 100,
        "a percentage from 0 to 100, such as 99",
    ),
    "seed": (lambda value: value >= 0, "0 or more"),
    "min_speedup": _POSITIVE,
    "max_size": _POSITIVE,
    "batch_size": _POSITIVE,
    "limit": _POSITIVE,
    "random": _POSITIVE,
    "resize": _POSITIVE,
    "max_length": _POSITIVE,
    "threads": _POSITIVE,
    "sample_limit": _POSITIVE,
    "memory_limit": _POSITIVE,
}


def check_config(config: "Config") -> None:
    for name, (holds, expected) in _BOUNDS.items():
        value = getattr(config, name)
        if value is not None and not holds(value):
            raise InputError(f"{_flag(name)}: must be {expected}, not {value:g}.")
    for name in ("include", "exclude"):
        for pattern in getattr(config, name):
            _check_pattern(pattern, _flag(name))
    _check_formats(config)
    _check_data(config)
    if config.min_metric is not None and config.metric is None:
        raise InputError("--min-metric: there is no metric to gate. Add --metric FILE.py:FUNCTION.")


def check_rule(rule: "Rule") -> None:
    _check_pattern(rule.pattern, "rule pattern")
    if (rule.precision or rule.method or rule.granularity or rule.range) is None:
        raise InputError(
            f"rule {rule.pattern!r}: sets nothing. Give it a precision, method, granularity or "
            "range."
        )
    if rule.range and rule.range[0] >= rule.range[1]:
        raise InputError(f"rule {rule.pattern!r}: its range must be [low, high], low below high.")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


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


def _check_formats(config: "Config") -> None:
    mode = config.effective_mode
    if config.weights not in (None, "int8") and mode != "weights":
        raise InputError(
            f"--weights {config.weights}: --mode {mode} has only int8 weights. Use --mode weights."
        )
    precisions = [rule.precision for rule in config.rules]
    for precision in (config.weights, *precisions):
        if precision in _GGML and config.block_size != 32:
            raise InputError(
                f"--block-size {config.block_size}: {precision} always has blocks of 32. Drop "
                "--block-size, or use int4 or int8."
            )
    if config.target.startswith("ort-"):
        return
    unsupported = [f"the rule precision {p}" for p in precisions if p in _ONNX_RUNTIME_ONLY]
    if mode == "dynamic":
        unsupported.append("--mode dynamic")
    if mode == "weights" and config.weights != "fp16":
        unsupported.append(f"--mode weights with {config.weights or 'int8'}")
    if unsupported:
        raise InputError(
            f"--target {config.target}: {unsupported[-1]} needs operators that only ONNX Runtime "
            "runs. Use --target ort-cpu or ort-vnni, or static int8."
        )


def _check_data(config: "Config") -> None:
    for name in ("data", "eval_data", "report"):
        if "" in getattr(config, name):
            raise InputError(f"{_flag(name)}: the path is empty. Is a shell variable unset?")
    for name in ("metric", "loader"):
        value = getattr(config, name)
        if value is not None and not re.fullmatch(r".+:[^\W\d]\w*", value):
            raise InputError(f"{_flag(name)}: {value!r} is not of the form FILE.py:FUNCTION.")
    for name, (low, high) in config.range.items():
        if low > high:
            raise InputError(f"--range {name}: {low:g} is above {high:g}. Write LOW:HIGH.")
    if config.shard and not 1 <= config.shard[0] <= config.shard[1]:
        index, count = config.shard
        raise InputError(f"--shard {index}/{count}: shards count from 1, so I/N needs 1 <= I <= N.")
    if config.image_size and min(config.image_size) < 1:
        raise InputError("--image-size: the height and the width must be above 0.")
    for name in ("mean", "std"):
        if getattr(config, name) == ():
            raise InputError(f"{_flag(name)}: give one number, or one for each channel.")
    if config.std and min(config.std) <= 0:
        raise InputError("--std: pixels are divided by it, so each number must be above 0.")
