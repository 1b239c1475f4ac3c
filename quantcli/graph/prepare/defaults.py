"""Inputs that have a default value: real optional inputs, or weights that an exporter listed."""

import onnx_ir as ir

from quantcli.graph.edit import Editor, name_of
from quantcli.graph.operators import operator_of
from quantcli.graph.storage import row_chunks

_FIRST_IR_WITH_DEFAULTS = 4  # before it, every weight had to be listed, and none could be fed


def frozen_inputs(source: ir.Model) -> list[str]:
    """The inputs that can be fed in `source`, and that become constants."""
    optional = _optional_inputs(source)
    return [name_of(value) for value in _with_defaults(source) if value not in optional]


def settle_defaults(model: ir.Model) -> None:
    """Optional inputs are read through an Identity, so that no rewrite takes one for a weight."""
    optional = _optional_inputs(model)
    graph = model.graph
    kept = [value for value in graph.inputs if value.const_value is None or value in optional]
    graph.inputs.clear()
    graph.inputs.extend(kept)
    editor = Editor(model)
    for value in optional:
        uses = list(value.uses())
        given = editor.before(graph[0], "Identity", [value], f"{name_of(value)}_given")
        for node, index in uses:
            node.replace_input_with(index, given)


def _with_defaults(model: ir.Model) -> list[ir.Value]:
    if model.ir_version < _FIRST_IR_WITH_DEFAULTS:
        return []
    return [value for value in model.graph.inputs if value.const_value is not None]


def _optional_inputs(model: ir.Model) -> list[ir.Value]:
    """Where trained weights are listed, so is every constant, and only a free size tells."""
    listed = [value for value in _with_defaults(model) if value.uses()]
    resizable = [v for v in listed if v.shape is not None and not v.shape.is_static()]
    lists_weights = any(_is_trained(value) for value in listed if value not in resizable)
    return resizable if lists_weights else listed


def _is_trained(value: ir.Value) -> bool:
    tensor = value.const_value
    if tensor is None or len(tensor.shape) < 2 or not tensor.size:
        return False
    uses = [*value.uses()]
    uses += [u for node, _ in uses if node.op_type == "Transpose" for u in node.outputs[0].uses()]
    is_weight = any(index in operator_of(node).weights for node, index in uses)
    return is_weight and any(chunk.any() for chunk in row_chunks(tensor))
