"""Fold batch norm and constant Mul, Div, Add and Sub into the weights beside them."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.graph.edit import (
    Editor,
    absorb,
    constant,
    inherit,
    is_constant,
    name_of,
    other_input,
    rank,
    scalar,
    sole_reader,
)
from quantcli.graph.layers import Layer, find_layers, shared_weights
from quantcli.graph.operators import op_name


@dataclass(frozen=True)
class _Scaling:
    """factor * x + shift, for each channel."""

    factor: Array
    shift: Array


def fold_scalings(model: ir.Model) -> None:
    editor = Editor(model)
    layers = find_layers(model)
    shared = shared_weights(layers)
    own = [x for x in layers if (x.computes or x.convolves) and x.weight not in shared]
    for layer in [_fold_after(editor, layer) for layer in own]:
        if layer.computes:
            _fold_before(editor, layer)


def _fold_after(editor: Editor, layer: Layer) -> Layer:
    while (node := sole_reader(layer.output)) is not None:
        output = layer.output
        scaling = _scaling(node, layer.output, layer, layer.outputs)
        if scaling is None or (scaling.shift.any() and not layer.takes_bias):
            break
        bias = layer.bias()
        if bias is not None or scaling.shift.any():
            layer.set_bias(
                editor, (0 if bias is None else bias) * scaling.factor + scaling.shift, "folded"
            )
        if (scaling.factor != 1).any():
            factor = scaling.factor.reshape(layer.groups, 1, -1)
            layer = layer.with_matrix(editor, layer.matrix() * factor, "folded")
        if output is not layer.node.outputs[0]:
            _rename_changed(editor, layer.node.outputs[0])
        absorb(layer.node, output, node)
    return layer


def _fold_before(editor: Editor, layer: Layer) -> None:
    """Padding is added after a shift, so a padded convolution takes the factor alone."""
    channels = layer.input_channels
    total = _Scaling(np.ones(channels), np.zeros(channels))
    source = layer.input
    nodes: list[ir.Node] = []
    while source is not None and (node := source.producer()) and sole_reader(source):
        inner = next((v for v in node.inputs if v is not None and not is_constant(v)), None)
        scaling = _scaling(node, inner, layer, channels) if inner is not None else None
        if inner is None or scaling is None or not _is_full(node, inner, layer):
            break
        total = _Scaling(total.factor * scaling.factor, total.factor * scaling.shift + total.shift)
        nodes = [*nodes, node]
        source = inner
    # What scales the model's input is preprocessing, whose result is the better one to quantize.
    if not nodes or source is None or not _even(total.factor) or source.is_graph_input():
        return
    shifts = bool(total.shift.any())
    keeps_add = shifts and (_pads(layer) or not layer.takes_bias)
    if keeps_add and len(nodes) == 1:
        return
    matrix = layer.matrix()
    if keeps_add:
        shift = (total.shift / total.factor).astype(np.float32)
        shift = shift[0] if (shift == shift[0]).all() else shift.reshape(_channel_shape(layer))
        name = f"{name_of(nodes[0].outputs[0])}_unscaled"
        source = editor.before(
            layer.node, "Add", [source, editor.constant(f"{name}_shift", shift)], name
        )
    elif shifts:
        bias = layer.bias()
        moved = np.einsum("gk,gkn->gn", layer.per_input(total.shift), matrix).ravel()
        layer.set_bias(editor, moved if bias is None else bias + moved, "folded")
    layer.with_matrix(editor, matrix * layer.per_input(total.factor)[..., None], "folded")
    layer.node.replace_input_with(0, source)
    inherit(layer.node, *nodes)


def _scaling(node: ir.Node, x: ir.Value, layer: Layer, channels: int) -> _Scaling | None:
    op = op_name(node)
    ones = np.ones(channels)
    zeros = np.zeros(channels)
    if op == "BatchNormalization":
        return _batch_norm(node, x, layer, channels)
    if op not in ("Add", "Sub", "Mul", "Div"):
        return None
    values = _per_channel(constant(other_input(node, x)), x, layer, channels)
    if values is None or (op in ("Sub", "Div") and node.inputs[0] is not x):
        return None
    if op in ("Add", "Sub"):
        return _Scaling(ones, values if op == "Add" else -values)
    return _Scaling(values if op == "Mul" else 1 / values, zeros) if values.all() else None


def _batch_norm(node: ir.Node, x: ir.Value, layer: Layer, channels: int) -> _Scaling | None:
    parts = [a.astype(np.float64) for v in node.inputs[1:] if (a := constant(v)) is not None]
    on_channels = layer.has_bias_input or rank(x) == 2
    if len(parts) != 4 or not on_channels or len(node.outputs) > 1 or parts[0].shape != (channels,):
        return None
    gain, shift, mean, variance = parts
    with np.errstate(divide="ignore", invalid="ignore"):
        factor = gain / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
    return _Scaling(factor, shift - mean * factor) if np.isfinite(factor).all() else None


def _per_channel(values: Array | None, x: ir.Value, layer: Layer, channels: int) -> Array | None:
    """The constant for each channel, if it varies along no other axis and adds none."""
    if values is None or values.dtype != np.float32 or not np.isfinite(values).all():
        return None
    known = len(layer.shape) if layer.has_bias_input else rank(x) or 1
    if values.ndim > known:
        return None
    wanted = _channel_shape(layer)
    along_channels = (
        values.ndim >= len(wanted) and values.shape[-len(wanted)] == values.size == channels
    )
    if values.size != 1 and not along_channels:
        return None
    return np.broadcast_to(values.ravel().astype(np.float64), channels)


def _channel_shape(layer: Layer) -> tuple[int, ...]:
    return (-1,) + (1,) * (len(layer.shape) - 2)


def _is_full(node: ir.Node, x: ir.Value, layer: Layer) -> bool:
    """False if the constant of `node` might be broadcasting `x` up to the layer's input."""
    right_rank = not layer.has_bias_input or rank(x) in (None, len(layer.shape))
    if node.op_type == "BatchNormalization" or scalar(other_input(node, x)) is not None:
        return right_rank
    return bool(right_rank and x.shape and x.shape[layer.channel_axis] == layer.input_channels)


def _even(factor: Array) -> bool:
    """Uneven factors, as a normalization's, would crowd the small weights out of 8 bits."""
    return bool(np.abs(factor).min() * 4 > np.abs(factor).max())


def _pads(layer: Layer) -> bool:
    attributes = layer.node.attributes
    same = (
        attributes.get_string("auto_pad", "NOTSET").startswith("SAME") and max(layer.shape[2:]) > 1
    )
    return same or any(attributes.get_ints("pads", ()))


def _rename_changed(editor: Editor, value: ir.Value) -> None:
    value.name = editor.unique(f"{name_of(value)}_folded")
