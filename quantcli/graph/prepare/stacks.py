"""See a stack of matrices that Gather or GatherND picks from, such as experts, as one table.

Each of their rows then has a scale of its own, and only the rows that are picked get widened.
"""

import math

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, inherit, name_of
from quantcli.graph.layers import is_large_table
from quantcli.graph.operators import op_name


def flatten_stacks(model: ir.Model) -> None:
    editor = Editor(model)
    for graph in model.graphs():
        for stack in [value for value in graph.initializers.values() if _is_stack(value)]:
            _flatten(editor, graph, stack)


def _is_stack(value: ir.Value) -> bool:
    tensor = value.const_value
    if tensor is None or tensor.dtype != ir.DataType.FLOAT or len(tensor.shape) < 3:
        return False
    *leading, width = tensor.shape.numpy()
    picked = all(_picks_rows(node, len(leading)) for node in value.consumers())
    only_picked = bool(value.uses()) and picked and not value.is_graph_output()
    return only_picked and is_large_table(math.prod(leading), width)


def _picks_rows(node: ir.Node, last_axis: int) -> bool:
    """Whether it leaves the last axis whole."""
    if op_name(node) == "Gather":
        return node.attributes.get_int("axis", 0) not in (-1, last_axis)
    indices = node.inputs[1] if op_name(node) == "GatherND" else None
    depth = indices.shape[-1] if indices is not None and indices.shape else None
    return isinstance(depth, int) and node.attributes.get_int("batch_dims", 0) + depth <= last_axis


def _flatten(editor: Editor, graph: ir.Graph, stack: ir.Value) -> None:
    assert stack.const_value is not None
    content = stack.const_value.numpy()
    name = name_of(stack)
    table = editor.constant(f"{name}_rows", content.reshape(-1, content.shape[-1]), graph)
    inherit(table, stack)
    numbers = np.arange(math.prod(content.shape[:-1]), dtype=np.int32).reshape(content.shape[:-1])
    row_numbers = editor.constant(f"{name}_row_numbers", numbers, graph)
    for node in stack.consumers():
        inputs = [row_numbers, node.inputs[1]]
        rows = editor.before(node, node.op_type, inputs, f"{name}_picked")
        picking = rows.producer()
        assert picking is not None
        picking.attributes.update(node.attributes)
        if "axis" in node.attributes:  # from the end, it would count the axis that is gone
            axis = node.attributes.get_int("axis", 0) % content.ndim
            picking.attributes["axis"] = ir.AttrInt64("axis", axis)
        node.op_type = "Gather"
        node.attributes.clear()
        node.replace_input_with(0, table)
        node.replace_input_with(1, rows)
