"""Leave each Gemm as input x weight + bias, the only form that has an integer kernel."""

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, constant, name_of
from quantcli.graph.layers import Layer, find_layers


def simplify_gemms(model: ir.Model) -> None:
    editor = Editor(model)
    for layer in find_layers(model):
        if layer.has_bias_input and layer.kind == "linear":
            _simplify(editor, layer)


def _simplify(editor: Editor, layer: Layer) -> None:
    node = layer.node
    name = name_of(layer.node.outputs[0])
    alpha, beta = (node.attributes.get_float(key, 1.0) for key in ("alpha", "beta"))
    if node.attributes.get_int("transA", 0):
        flipped = editor.before(node, "Transpose", node.inputs[:1], f"{name}_input", perm=[1, 0])
        node.replace_input_with(0, flipped)
    for key in ("alpha", "beta", "transA"):
        node.attributes.pop(key, None)
    addend = node.inputs[2] if len(node.inputs) > 2 else None
    if alpha == 1 and (addend is None or (beta == 1 and layer.bias_use)):
        return
    node.resize_inputs(2)
    chain: list[ir.Node] = []
    result = node.outputs[0]
    if alpha != 1:
        factor = editor.constant(f"{name}_alpha", np.float32(alpha))
        chain.append(editor.make("Mul", [result, factor], f"{name}_scaled"))
        result = chain[-1].outputs[0]
    if addend is not None:
        chain.append(
            editor.make("Add", [result, _times(editor, node, addend, beta)], f"{name}_sum")
        )
    editor.follow(node.outputs[0], chain, "product")


def _times(editor: Editor, place: ir.Node, addend: ir.Value, beta: float) -> ir.Value:
    name = f"{name_of(addend)}_scaled"
    values = constant(addend)
    if values is not None:
        return editor.constant(name, values * np.float32(beta))
    return editor.before(
        place, "Mul", [addend, editor.constant(f"{name}_beta", np.float32(beta))], name
    )
