"""A 1x1 convolution whose channels are split, as one convolution for each part.

Each part then gets a range of its own, and nothing is copied. The results are the same.
"""

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.graph.edit import (
    Editor,
    add_stand_in,
    constant,
    inherit,
    is_constant,
    name_of,
    scalar,
    sole_reader,
)
from quantcli.graph.flow import silu_of
from quantcli.graph.layers import Layer, find_layers
from quantcli.graph.operators import op_name

_LEAST_PART = 16  # kernels compute this many channels at a time
_ACTIVATIONS = ("Clip", "HardSwish", "LeakyRelu", "Relu")


def split_convolutions(model: ir.Model) -> None:
    editor = Editor(model)
    for layer in filter(_is_pointwise, find_layers(model)):
        chain = [layer.node, *_activation(layer.node.outputs[0])]
        split = sole_reader(chain[-1].outputs[0])
        sizes = _channel_sizes(split, layer) if split is not None else None
        if split is None or sizes is None or (sizes % _LEAST_PART).any():
            continue
        ends = sizes.cumsum()
        for part, size, end in zip(split.outputs, sizes, ends, strict=True):
            result = _copy_for(editor, chain, split, slice(end - size, end))
            editor.replace(part, result)


def _is_pointwise(layer: Layer) -> bool:
    has_bias = any(value is not None for value in layer.node.inputs[2:])
    is_dense = layer.kind == "conv" and layer.groups == 1
    return is_dense and set(layer.shape[2:]) == {1} and (not has_bias or bool(layer.bias_use))


def _activation(result: ir.Value) -> tuple[ir.Node, ...]:
    """The nodes that treat each of its values alike, if there are any."""
    reader = sole_reader(result)
    if reader is None or op_name(reader) not in _ACTIVATIONS:
        return silu_of(result)
    is_plain = all(value is None or scalar(value) is not None for value in reader.inputs[1:])
    return (reader,) if is_plain else ()


def _channel_sizes(split: ir.Node, layer: Layer) -> Array | None:
    axis = split.attributes.get_int("axis", 0) if op_name(split) == "Split" else 0
    if axis not in (1, 1 - len(layer.shape)):
        return None
    if len(split.inputs) > 1 and split.inputs[1] is not None:
        sizes = constant(split.inputs[1])
    else:
        sizes = np.full(len(split.outputs), layer.outputs // len(split.outputs))
    is_whole = sizes is not None and sizes.sum() == layer.outputs and sizes.all()
    return sizes if is_whole else None


def _copy_for(editor: Editor, chain: list[ir.Node], place: ir.Node, channels: slice) -> ir.Value:
    """The copies answer to the names of the nodes and weights that they come from."""
    suffix = f"from_{channels.start}"
    copies: dict[ir.Value | None, ir.Value] = {}
    for node in chain:
        whole = node.outputs[0]
        inputs = [copies.get(value, value) for value in node.inputs]
        copy = editor.make(node.op_type, inputs, f"{name_of(whole)}_{suffix}")
        copy.name = editor.unique(f"{name_of(node)}_{suffix}")
        copy.attributes.update(node.attributes)
        inherit(copy, node)
        place.prepend(copy)
        for index, weight in enumerate(node.inputs):
            if node is chain[0] and index and is_constant(weight):
                editor.set_input(copy, index, np.asarray(constant(weight))[channels], suffix)
        part = copies[whole] = copy.outputs[0]
        part.type = whole.type
        if whole.shape is not None:
            batch, _, *space = whole.shape
            part.shape = ir.Shape([batch, int(channels.stop - channels.start), *space])
        add_stand_in(part, whole)
    return part
