"""See a stack of matrices that a Gather picks from, such as experts, as one table of their rows.

Each row then has a scale of its own, and only the rows that are picked get widened.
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
    picks_rows = (
        op_name(node) == "Gather" and node.attributes.get_int("axis", 0) not in (-1, len(leading))
        for node in value.consumers()
    )
    only_picked = bool(value.uses()) and all(picks_rows) and not value.is_graph_output()
    return only_picked and is_large_table(math.prod(leading), width)


def _flatten(editor: Editor, graph: ir.Graph, stack: ir.Value) -> None:
    assert stack.const_value is not None
    content, name = stack.const_value.numpy(), name_of(stack)
    table = editor.constant(f"{name}_rows", content.reshape(-1, content.shape[-1]), graph)
    inherit(table, stack)
    numbers = np.arange(math.prod(content.shape[:-1]), dtype=np.int32).reshape(content.shape[:-1])
    row_numbers = editor.constant(f"{name}_row_numbers", numbers, graph)
    for node in stack.consumers():
        axis = node.attributes.get_int("axis", 0) % content.ndim
        inputs = [row_numbers, node.inputs[1]]
        rows = editor.before(node, "Gather", inputs, f"{name}_picked", axis=axis)
        node.attributes.pop("axis", None)
        node.replace_input_with(0, table)
        node.replace_input_with(1, rows)
