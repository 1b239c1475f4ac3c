"""Take constants out of a loop's variables, where tf2onnx puts a recurrent layer's weights."""

from typing import NamedTuple

import onnx_ir as ir

from quantcli.graph.edit import Editor, fixed_values, name_of, producer
from quantcli.graph.operators import op_name


class _Variable(NamedTuple):
    """Its places among the inputs and outputs of the node and of its body."""

    input: int  # of both
    body_output: int
    output: int


def hoist_loop_constants(model: ir.Model) -> None:
    """A body then reads each such constant from outside, as it would any other weight."""
    # Outer loops come first, and may hand their constants to inner ones.
    for node in list(model.graph.all_nodes()):
        if op_name(node) not in ("Loop", "Scan") or "body" not in node.attributes:
            continue
        body = node.attributes["body"].as_graph()
        unchanging = [each for each in _variables(node, body) if _never_changes(each, body)]
        fixed = fixed_values(model) if unchanging else set()
        constants = [each for each in unchanging if node.inputs[each.input] in fixed]
        if constants and len(constants) < len(node.outputs):
            _remove(Editor(model), node, body, constants)


def _variables(node: ir.Node, body: ir.Graph) -> list[_Variable]:
    if len(node.inputs) != len(body.inputs):
        return []
    if node.op_type == "Loop":  # its first inputs are the count and the condition
        variables = [_Variable(n + 2, n + 1, n) for n in range(len(node.inputs) - 2)]
    else:
        count = len(node.inputs) - node.attributes.get_int("num_scan_inputs", 0)
        variables = [_Variable(n, n, n) for n in range(count)]
    return [
        variable
        for variable in variables
        if variable.body_output < len(body.outputs) and variable.output < len(node.outputs)
    ]


def _never_changes(variable: _Variable, body: ir.Graph) -> bool:
    taken = body.inputs[variable.input]
    given: ir.Value | None = body.outputs[variable.body_output]
    if list(body.outputs).count(taken) > (given is taken):
        return False  # it is another output too, and a body cannot give an outer tensor as one
    while copy := producer(given, "Identity"):
        given = copy.inputs[0]
    return given is taken


def _remove(editor: Editor, node: ir.Node, body: ir.Graph, variables: list[_Variable]) -> None:
    inputs = list(node.inputs)
    outputs = list(node.outputs)
    for variable in reversed(variables):
        constant = inputs.pop(variable.input)
        assert constant is not None
        body.outputs.pop(variable.body_output)
        body.inputs.pop(variable.input).replace_all_uses_with(constant)
        last = outputs.pop(variable.output)
        if last.uses() or last.is_graph_output():
            editor.replace(last, editor.before(node, "Identity", [constant], name_of(last)))
    loop = editor.make(node.op_type, inputs, name_of(node), len(outputs), **node.attributes)
    node.prepend(loop)
    for old, new in zip(outputs, loop.outputs, strict=True):
        if old.name:
            editor.replace(old, new)
    assert node.graph is not None
    node.graph.remove(node, safe=True)
    loop.name = node.name
