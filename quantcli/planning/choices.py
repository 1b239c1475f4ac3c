"""Each layer's precision, from the settings and from what the layer allows."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

import onnx_ir as ir

from quantcli.config import Config, Precision, Rule
from quantcli.graph.layers import Layer
from quantcli.graph.operators import operator_of
from quantcli.numerics.blocks import GGML
from quantcli.planning.plan import BLOCK_PRECISIONS, INTEGER_INPUTS, Choice
from quantcli.planning.target import Target

_HALF_MAX = 65504
_HEAD_BLOCK = 64  # the 8-bit kernel is faster with it, and a head is the largest layer
_REASONS: dict[Precision, str] = {
    "float32": "left in float",
    "int8": "integer kernel, with calibrated ranges",
    "int8-dynamic": "integer kernel, with ranges found at run time",
    "int8-weights": "stored in 8 bits, computed in float",
    "fp16": "stored in 16 bits, computed in float",
}


def matches(pattern: str, layer: Layer) -> bool:
    return any(re.search(pattern, name) for name in layer.aliases)


def rules_for(layer: Layer, config: Config) -> Iterator[Rule]:
    """The rules that match, the one that wins first."""
    return (rule for rule in reversed(config.rules) if matches(rule.pattern, layer))


def unmatched_patterns(layers: list[Layer], config: Config) -> Iterator[str]:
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


def first_choice(layer: Layer, config: Config, target: Target, tied: bool) -> Choice:
    """What the settings ask for. `tied`: its weight is both an embedding and an output head."""
    if pattern := next((p for p in config.exclude if matches(p, layer)), None):
        return left_alone(f"excluded by {pattern!r}")
    if config.include and not any(matches(pattern, layer) for pattern in config.include):
        return left_alone("matched by no --include")
    if layer.tensor.dtype != ir.DataType.FLOAT:
        return left_alone(f"it computes in {layer.tensor.dtype.numpy()}, which is left as it is")
    if not layer.reach < float("inf"):
        return left_alone("its weight holds NaN or infinity")
    rules = list(rules_for(layer, config))
    rule = next((rule for rule in rules if rule.precision), None)
    wanted = rule.precision if rule and rule.precision else _default_precision(config)
    granularity = next((rule.granularity for rule in rules if rule.granularity), None)
    allowed = layer.kind == "conv" or target.per_channel_linear
    start = Choice(wanted, "", "full", allowed and granularity != "tensor", config.block_size)
    if rule:
        choice = at_precision(start, layer, wanted, target, f"set by the rule {rule.pattern!r}")
        return replace(choice, pinned=True)
    if tied and wanted == "int4":
        reason = "a tied embedding and output head: every token's score depends on it"
        wide = replace(start, block=max(start.block, _HEAD_BLOCK))
        return at_precision(wide, layer, "int8-block", target, reason)
    return at_precision(start, layer, wanted, target)


def at_precision(
    choice: Choice, layer: Layer, precision: Precision, target: Target, reason: str | None = None
) -> Choice:
    """`choice` moved to `precision`, or to the nearest one that the layer has a kernel for."""
    blocks = precision in BLOCK_PRECISIONS
    if precision == "fp16" and layer.reach > _HALF_MAX:
        return left_alone("its weight is too large for float16")
    if layer.kind == "table" and precision in INTEGER_INPUTS:
        precision, reason = "int8-weights", "an embedding table, stored in 8 bits"
    elif (precision == "int8" and not layer.computes) or (
        (blocks or precision == "int8-dynamic") and layer.kind not in ("linear", "table")
    ):
        form = "" if operator_of(layer.node).layer == layer.kind else "this form of "
        reason = f"no fast {precision} kernel for {form}{layer.node.op_type}: stored in 8 bits"
        precision = "int8-weights"
    block = 32 if precision in GGML else choice.block
    limit = target.limit(layer) if precision in INTEGER_INPUTS else "full"
    reason = reason or _REASONS.get(precision, f"weights in blocks of {block}")
    return replace(choice, precision=precision, reason=reason, limit=limit, block=block)


def left_alone(reason: str) -> Choice:
    return Choice("float32", reason, pinned=True)


def _default_precision(config: Config) -> Precision:
    if config.effective_mode != "weights":
        return "int8" if config.effective_mode == "static" else "int8-dynamic"
    return "int8-block" if config.weights in (None, "int8") else config.weights
