"""Each layer's precision, from the settings and from what the layer allows."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import onnx_ir as ir

from quantcli.config import Rule
from quantcli.config.quantization import QuantizationSettings
from quantcli.graph.layers import Layer, layers_of
from quantcli.graph.operators import operator_of
from quantcli.graph.prepare.half import half_source
from quantcli.numerics.blocks import GGML_BLOCK
from quantcli.numerics.formats import (
    FLOAT32,
    FORMATS,
    FP16,
    INT4,
    INT4_SIGNED,
    INT8_BLOCK,
    INT8_DYNAMIC,
    INT8_WEIGHTS,
    UINT16,
    Format,
    GgmlFormat,
)
from quantcli.planning.plan import Choice
from quantcli.planning.target import Target

_HALF_MAX = 65504
_HEAD_BLOCK = 64  # the 8-bit kernel is faster with it, and a head is the largest layer


def matches(pattern: str, layer: Layer) -> bool:
    return any(re.search(pattern, name) for name in layer.aliases)


def rules_for(layer: Layer, config: QuantizationSettings) -> Iterator[Rule]:
    """The rules that match, the one that wins first."""
    return (rule for rule in reversed(config.rules) if matches(rule.pattern, layer))


def unmatched_patterns(layers: list[Layer], config: QuantizationSettings) -> Iterator[str]:
    groups: dict[str, Iterable[str]] = {
        "--include": config.include,
        "--exclude": config.exclude,
        "The rule": (rule.pattern for rule in config.rules),
    }
    for label, patterns in groups.items():
        for pattern in patterns:
            if not any(matches(pattern, layer) for layer in layers):
                yield (
                    f"{label} {pattern!r} matches no layer. `quantcli inspect` lists their node "
                    "and weight names."
                )


def first_choice(layer: Layer, config: QuantizationSettings, target: Target, tied: bool) -> Choice:
    """What the settings ask for. `tied`: its weight is both an embedding and an output head."""
    if pattern := next((p for p in config.exclude if matches(p, layer)), None):
        return left_alone(f"excluded by {pattern!r}")
    if config.include and not any(matches(pattern, layer) for pattern in config.include):
        return left_alone("matched by no --include")
    if layer.tensor.dtype != ir.DataType.FLOAT:
        return left_alone(f"it computes in {layer.tensor.dtype.numpy()}, which is left as it is")
    if not layer.absmax < float("inf"):
        return left_alone("its weight holds NaN or infinity")
    rules = list(rules_for(layer, config))
    rule = next((rule for rule in rules if rule.precision), None)
    wanted = FORMATS[rule.precision if rule and rule.precision else config.precision]
    granularity = next((rule.granularity for rule in rules if rule.granularity), None)
    start = Choice(wanted, "full", granularity != "tensor", config.block_size, reason="")
    if rule:
        choice = at_precision(start, layer, wanted, target, f"set by the rule {rule.pattern!r}")
        return replace(choice, pinned=True)
    if tied and wanted is INT4:
        reason = "a tied embedding and output head: every token's score depends on it"
        wide = replace(start, block=max(start.block, _HEAD_BLOCK))
        return at_precision(wide, layer, INT8_BLOCK, target, reason)
    return at_precision(start, layer, wanted, target)


def at_precision(
    choice: Choice, layer: Layer, format: Format, target: Target, reason: str | None = None
) -> Choice:
    """`choice` moved to `format`, or to the nearest one that the layer has a kernel for."""
    if layer.kind == "experts" and format.integer and INT8_BLOCK.name in target.formats:
        return _for_experts(choice, layer, format, reason)
    format = target.substitutes.get(format, format)
    if fallback := target.fallback(layer, format):
        format, reason = fallback
    if format is FP16 and layer.absmax > _HALF_MAX:
        return left_alone("its weight is too large for float16")
    if layer.kind == "table" and format.ranges:
        format = INT8_WEIGHTS
        reason = "an embedding table, stored in 8 bits"
    elif layer.kind == "lstm" and format.ranges and INT8_DYNAMIC.name in target.formats:
        format = INT8_DYNAMIC
    elif not has_kernel(layer, format) or (
        _needs_tuning(layer, format) and not target.tunes_kernels
    ):
        form = "" if operator_of(layer.node).layer == layer.kind else "this form of "
        reason = f"no fast {format.name} kernel for {form}{layer.node.op_type}: stored in 8 bits"
        format = INT8_WEIGHTS
    block = GGML_BLOCK if isinstance(format, GgmlFormat) else choice.block
    block = min(max(block, target.blocks[0]), target.blocks[1])
    if format is INT4_SIGNED and layer.fan_in % block:
        block = target.blocks[0]
    limit = target.limit(layer) if format.ranges else "full"
    reason = reason or format.description.format(block=block)
    return replace(choice, format=format, reason=reason, limit=limit, block=block)


def _for_experts(choice: Choice, layer: Layer, format: Format, reason: str | None) -> Choice:
    """One kernel takes all of a node's experts, so no search may move one weight alone."""
    if format.bits == 8:
        format = INT8_BLOCK
    elif half_source(layer.weight) is not None:
        format = INT4_SIGNED  # a GPU's model, and not every GPU's kernel takes zero points
    elif format.zero_points == "float":
        format = INT4
    block = GGML_BLOCK if isinstance(format, GgmlFormat) else choice.block
    block = math.gcd(block, *(weight.fan_in for weight in layers_of(layer.node)))
    if isinstance(format, GgmlFormat) and block != GGML_BLOCK:
        format = INT4
    reason = reason or f"experts' weights in blocks of {block}"
    return replace(choice, format=format, reason=reason, limit="full", block=block, pinned=True)


def has_kernel(layer: Layer, format: Format) -> bool:
    if format is UINT16:
        return layer.kind == "table"
    if format.blocked:
        return layer.kind in ("linear", "table")
    if layer.kind == "lstm" and format is INT8_DYNAMIC:
        return True
    return not format.ranges or layer.kind == "linear" or (format.static and layer.convolves)


def _needs_tuning(layer: Layer, format: Format) -> bool:
    return layer.kind == "deconv" and format.static


def left_alone(reason: str) -> Choice:
    return Choice(FLOAT32, reason=reason, pinned=True)
