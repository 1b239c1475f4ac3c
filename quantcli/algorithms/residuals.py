"""Choose the range of a residual sum's operand by what survives the ReLU after the sum.

    relu(x + skip) = relu(max(x, -skip) + skip)

A branch's long negative tail is mostly erased there, so the range is fitted to max(x, -skip).
"""

from collections.abc import Collection

import onnx_ir as ir

from quantcli.graph.edit import Editor, is_constant, name_of, other_input, sole_reader
from quantcli.graph.flow import clamp_bounds, trailing_clamp
from quantcli.graph.operators import op_name


def with_surviving_values(
    model: ir.Model, operands: Collection[str]
) -> tuple[ir.Model, dict[str, str]]:
    """A copy that computes max(x, -skip) too, with its name for each x among `operands`."""
    model = model.clone()
    editor = Editor(model)
    surviving = {}
    for add in [node for node in model.graph if op_name(node) == "Add"]:
        clamp = trailing_clamp(add.outputs[0])
        if clamp is None or (clamp_bounds(clamp) or (1,))[0] or any(map(is_constant, add.inputs)):
            continue
        for x in add.inputs:
            if x is not None and name_of(x) in operands and sole_reader(x) is add:
                surviving[x] = other_input(add, x), add
    names = {}
    for x, (skip, add) in surviving.items():
        step = editor.steps(add, f"{name_of(x)}_surviving")
        names[name_of(x)] = name_of(step("Max", x, step("Neg", skip)))
    return model, names
