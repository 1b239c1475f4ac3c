"""The last touches, which keep a runtime from undoing or overdoing the plan."""

import math
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from quantcli.emission.layers import store_as_half
from quantcli.graph.edit import Editor, name_of, remove_unused
from quantcli.graph.layers import Layer
from quantcli.graph.operators import CONTRIB, op_name, operator_of
from quantcli.graph.prepare.half import half_source
from quantcli.graph.prepare.shapes import forget_shapes
from quantcli.planning.plan import Plan
from quantcli.planning.target import Target


def finish(editor: Editor, plan: Plan, layers: Iterable[Layer], target: Target) -> None:
    model = editor.model
    for layer in layers:
        choice = plan.layers.get(layer.key)
        in_float = choice is None or choice.precision != "int8"
        if target.ort_cpu and in_float and layer.kind != "table" and layer.node.graph is not None:
            _keep_in_float(editor, layer.node)
    remove_unused(model)
    for graph in model.graphs():
        for value in list(graph.initializers.values()):
            if (half := half_source(value)) is not None and len(half.shape) > 1:
                store_as_half(editor, value, half)
    for node in list(model.graph.all_nodes()):
        if op_name(node) == f"{CONTRIB}.Gelu" and not target.every_operator:
            _spell_out_gelu(editor, node)
    remove_unused(model)
    forget_shapes(model)
    if all(node.domain != CONTRIB for node in model.graph.all_nodes()):
        model.opset_imports.pop(CONTRIB, None)


def _keep_in_float(editor: Editor, node: ir.Node) -> None:
    """The runtime quantizes the float weights of a layer that reads from a DQ, coarsely."""
    source = node.inputs[0]
    maker = source.producer() if source is not None else None
    while (
        maker is not None and operator_of(maker).integer == "moves" and maker.inputs[0] is not None
    ):
        maker = maker.inputs[0].producer()
    if source is not None and maker is not None and maker.op_type == "DequantizeLinear":
        node.replace_input_with(
            0, editor.before(node, "Sum", [source], f"{name_of(source)}_barrier")
        )


def _spell_out_gelu(editor: Editor, node: ir.Node) -> None:
    """In standard operators, which every runtime has and fuses again."""
    x, name = node.inputs[0], name_of(node.outputs[0])
    root_two, one, half = (
        editor.constant(f"{name}_term", np.float32(n)) for n in (math.sqrt(2), 1, 0.5)
    )
    erf = editor.before(node, "Erf", [editor.before(node, "Div", [x, root_two], name)], name)
    doubled = editor.before(node, "Mul", [x, editor.before(node, "Add", [erf, one], name)], name)
    editor.replace(node.outputs[0], editor.before(node, "Mul", [doubled, half], name))
