"""Apply divisors to a graph. A tensor whose values change gets a new name."""

from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir

from quantcli.algorithms.equalization.groups import Group
from quantcli.arrays import Array
from quantcli.graph.edit import Editor, constant, name_of, producer, remove_unused
from quantcli.graph.layers import find_layers
from quantcli.graph.operators import operator_of

_SUFFIX = "equalized"


def rescale(model: ir.Model, chosen: Sequence[tuple[Group, Array]]) -> dict[str, tuple[str, Array]]:
    """Returns each new tensor's name, with its source's name and divisor."""
    editor = Editor(model)
    origins = {}
    reads = {layer: divisor for group, divisor in chosen for layer in group.readers}
    writes = {layer: divisor for group, divisor in chosen for layer in group.writers}
    for layer in {**reads, **writes}:
        if layer in writes and (bias := layer.bias()) is not None:
            layer.set_bias(editor, bias / writes[layer], _SUFFIX)
        inputs = reads.get(layer, np.ones(layer.input_channels, np.float32))
        outputs = writes.get(layer, np.ones(layer.outputs, np.float32))
        layer.with_scales(editor, inputs, outputs, _SUFFIX)
    for group, divisor in chosen:
        along_channels = divisor.reshape(-1, *[1] * (len(group.readers[0].shape) - 2))
        if group.needs_node:
            name = name_of(group.values[0])
            origins[name_of(_insert_division(editor, group, along_channels))] = name, divisor
            continue
        for node, index in group.constants:
            shaped = along_channels if operator_of(node).gain_axis is None else divisor
            editor.set_input(
                node, index, np.asarray(constant(node.inputs[index])) / shaped, _SUFFIX
            )
        products = (layer.node.outputs[0] for layer in group.writers)
        for value in dict.fromkeys((*group.values, *group.passed, *products)):
            name = name_of(value)
            value.name = editor.unique(f"{name}_{_SUFFIX}")
            origins[name_of(value)] = name, divisor
    remove_unused(model)
    return origins


def remove_divisions(model: ir.Model, names: Collection[str]) -> ir.Model:
    """A copy, without the added Muls that make these tensors."""
    model = model.clone()
    editor = Editor(model)
    for layer in find_layers(model):
        division = producer(layer.input, "Mul")
        if division is not None and name_of(division.outputs[0]) in names:
            factor = np.ravel(np.asarray(constant(division.inputs[1])))
            layer.node.replace_input_with(0, division.inputs[0])
            layer.with_scales(editor, factor, np.ones(layer.outputs, np.float32), "undone")
    remove_unused(model)
    return model


def _insert_division(editor: Editor, group: Group, divisor: Array) -> ir.Value:
    source = group.values[0]
    name = f"{name_of(source)}_{_SUFFIX}"
    node = editor.make("Mul", [source, editor.constant(f"{name}_factor", 1 / divisor)], name)
    if (maker := source.producer()) is not None:
        maker.append(node)
    else:
        assert isinstance(source.graph, ir.Graph)
        source.graph[0].prepend(node)
    result = node.outputs[0]
    result.type = source.type
    result.shape = source.shape
    for layer in group.readers:
        layer.node.replace_input_with(0, result)
    return result
