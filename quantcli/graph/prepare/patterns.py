"""Recognise HardSwish, GELU, LayerNorm, Softmax and pools where an exporter spelled them out."""

import math
from dataclasses import dataclass, field

import onnx_ir as ir

from quantcli.graph.edit import (
    Editor,
    constant,
    is_constant,
    other_input,
    producer,
    rank,
    scalar,
    sole_reader,
)
from quantcli.graph.operators import CONTRIB, op_name
from quantcli.graph.prepare.opset import WANTED_OPSET, opset_of

_GELU_OPSET = 20


def recognise_patterns(model: ir.Model) -> None:
    if opset_of(model) < WANTED_OPSET:
        return
    editor = Editor(model)
    for node in list(model.graph.all_nodes()):
        if recognise := _RECOGNISERS.get(op_name(node)):
            recognise(editor, node)


def _near(value: ir.Value | None, wanted: float) -> bool:
    found = scalar(value)
    return found is not None and math.isclose(found, wanted, rel_tol=1e-4)


def _operand(node: ir.Node | None, op: str, number: float) -> ir.Value | None:
    """x, if `node` is x + number or x * number."""
    if node is None or len(node.inputs) != 2:
        return None
    first, second = node.inputs
    if op == "Mul" and op_name(node) == "Div":
        return first if _near(second, 1 / number) else None
    if op_name(node) != op:
        return None
    if _near(second, number):
        return first
    return second if _near(first, number) else None


def _gate(editor: Editor, nodes: list[ir.Node], x: ir.Value, factor: float, op: str) -> None:
    """Collapse x * factor * (the output of `nodes`) to op(x), in whichever order it multiplies."""
    has_x = False
    has_factor = factor == 1
    while not (has_x and has_factor):
        result = nodes[-1].outputs[0]
        reader = sole_reader(result)
        if reader is None:
            return
        other = other_input(reader, result) if op_name(reader) == "Mul" else None
        if not has_factor and _operand(reader, "Mul", factor) is result:
            has_factor = True
        elif not has_x and other is x:
            has_x = True
        elif not (has_x or has_factor) and other and _operand(other.producer(), "Mul", factor) is x:
            has_x = has_factor = True
        else:
            return
        nodes = [*nodes, reader]
    if x.dtype in (None, ir.DataType.FLOAT):
        editor.collapse(nodes, op, [x])


def _hard_swish_from_clip(editor: Editor, clip: ir.Node) -> None:
    if len(clip.inputs) == 3 and scalar(clip.inputs[1]) == 0 and scalar(clip.inputs[2]) == 6:
        add = producer(clip.inputs[0], "Add")
        if add is not None and (x := _operand(add, "Add", 3)) is not None:
            _gate(editor, [add, clip], x, 1 / 6, "HardSwish")


def _hard_swish_from_sigmoid(editor: Editor, node: ir.Node) -> None:
    alpha = node.attributes.get_float("alpha", 0.2)
    beta = node.attributes.get_float("beta", 0.5)
    if math.isclose(alpha, 1 / 6, rel_tol=1e-4) and beta == 0.5 and node.inputs[0] is not None:
        _gate(editor, [node], node.inputs[0], 1, "HardSwish")


def _gelu(editor: Editor, erf: ir.Node) -> None:
    scaled = erf.inputs[0].producer() if erf.inputs[0] is not None else None
    x = _operand(scaled, "Mul", math.sqrt(0.5))
    add = sole_reader(erf.outputs[0])
    if scaled and add and x is not None and _operand(add, "Add", 1) is erf.outputs[0]:
        op = "Gelu" if opset_of(editor.model) >= _GELU_OPSET else f"{CONTRIB}.Gelu"
        _gate(editor, [scaled, erf, add], x, 0.5, op)


@dataclass
class _Walk:
    """Follows sole readers from a node, and remembers the nodes passed."""

    nodes: list[ir.Node] = field(default_factory=list)

    def step(self, op: str) -> bool:
        reader = sole_reader(self.nodes[-1].outputs[0])
        if reader is not None and op_name(reader) == op:
            self.nodes.append(reader)
        return self.nodes[-1] is reader

    @property
    def operand(self) -> ir.Value | None:
        return other_input(self.nodes[-1], self.nodes[-2].outputs[0])


def _layer_norm(editor: Editor, power: ir.Node) -> None:
    centred = power.inputs[0]
    subtract = producer(centred, "Sub")
    mean = producer(subtract.inputs[1], "ReduceMean") if subtract else None
    if not (subtract and mean and mean.inputs[0] is subtract.inputs[0] and _over_last_axis(mean)):
        return
    walk = _Walk([mean, subtract, power])
    if not (
        scalar(power.inputs[1]) == 2 and walk.step("ReduceMean") and _over_last_axis(walk.nodes[-1])
    ):
        return
    epsilon = scalar(walk.operand) if walk.step("Add") else None
    if epsilon is None or not (
        walk.step("Sqrt") and walk.step("Div") and walk.nodes[-1].inputs[0] is centred
    ):
        return
    gain = walk.operand if walk.step("Mul") else None
    shift = walk.operand if gain and walk.step("Add") else None
    if _is_vector(gain) and _is_vector(shift) and gain and gain.dtype == ir.DataType.FLOAT:
        editor.collapse(
            walk.nodes, "LayerNormalization", [mean.inputs[0], gain, shift], epsilon=epsilon
        )


def _is_vector(value: ir.Value | None) -> bool:
    tensor = value.const_value if value and is_constant(value) else None
    return tensor is not None and len(tensor.shape) == 1 and tensor.size > 1


def _axes(mean: ir.Node) -> list[int]:
    given = constant(mean.inputs[1]) if len(mean.inputs) > 1 else None
    return list(mean.attributes.get_ints("axes", ()) if given is None else given)


def _global_pool(editor: Editor, mean: ir.Node) -> None:
    """The squeeze of a squeeze-and-excite block. As a pool it has an integer kernel."""
    x = mean.inputs[0]
    if x is None or x.dtype != ir.DataType.FLOAT or rank(x) != 4:
        return
    keeps_axes = mean.attributes.get_int("keepdims", 1)
    if keeps_axes and sorted(axis % 4 for axis in _axes(mean)) == [2, 3]:
        editor.collapse([mean], "GlobalAveragePool", [x])


def _over_last_axis(mean: ir.Node) -> bool:
    axes = _axes(mean)
    shape = mean.inputs[0].shape if mean.inputs[0] is not None else None
    last = [[-1]] if shape is None else [[-1], [len(shape) - 1]]
    return axes in last and bool(mean.attributes.get_int("keepdims", 1))


def _softmax(editor: Editor, flatten: ir.Node) -> None:
    """Opset conversion wraps an old Softmax in Flatten and Reshape when it cannot tell the rank."""
    x = flatten.inputs[0]
    walk = _Walk([flatten])
    if x is None or not (walk.step("Softmax") and walk.step("Reshape")):
        return
    shape = producer(walk.operand, "Shape")
    last_axis = flatten.attributes.get_int("axis", 1) in (-1, (rank(x) or 0) - 1)
    by_row = walk.nodes[1].attributes.get_int("axis", -1) in (-1, 1)
    if shape and shape.inputs[0] is x and not shape.attributes and last_axis and by_row:
        editor.collapse(walk.nodes, "Softmax", [x], axis=-1)


_RECOGNISERS = {
    "Flatten": _softmax,
    "Clip": _hard_swish_from_clip,
    "HardSigmoid": _hard_swish_from_sigmoid,
    "Erf": _gelu,
    "Pow": _layer_norm,
    "ReduceMean": _global_pool,
}
