"""Put other nodes in the place of a MatMul or a Gemm."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, name_of


def replace_product(editor: Editor, node: ir.Node, chain: list[ir.Node]) -> None:
    """The first of `chain` takes the node's name. A Gemm's bias becomes an Add."""
    if len(node.inputs) > 2 and node.inputs[2] is not None:
        inputs = [chain[-1].outputs[0], node.inputs[2]]
        chain = [*chain, editor.make("Add", inputs, f"{name_of(node.outputs[0])}_biased")]
    node.prepend(chain)
    editor.replace(node.outputs[0], chain[-1].outputs[0])
    assert node.graph is not None
    node.graph.remove(node, safe=True)
    chain[0].name = node.name


def integer_product(
    editor: Editor,
    node: ir.Node,
    data: Sequence[ir.Value | None],
    weight: ir.Value | None,
    weight_scale: ir.Value | None,
) -> list[ir.Node]:
    """Nodes that the runtime fuses into one kernel. `data` is values, scale and zero point."""
    (values, scale, zero), name = data, name_of(node.outputs[0])
    weight_zero = editor.constant(f"{name}_weight_zero", np.int8(0))
    product = editor.make("MatMulInteger", [values, weight, zero, weight_zero], f"{name}_int32")
    scales = editor.make("Mul", [scale, weight_scale], f"{name}_scales")
    wide = editor.make("Cast", product.outputs, f"{name}_whole", to=ir.DataType.FLOAT)
    result = editor.make("Mul", [wide.outputs[0], scales.outputs[0]], f"{name}_scaled")
    return [product, scales, wide, result]
