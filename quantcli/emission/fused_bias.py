"""Spell a QDQ MatMul out in integer operators, so that the runtime fuses its bias too.

From Q/DQ, ONNX Runtime makes the same kernel but leaves the Add as a pass of its own.
"""

import numpy as np
import onnx_ir as ir

from quantcli.emission.products import integer_product, replace_product
from quantcli.graph.edit import Editor, is_constant, name_of, producer, sole_reader


def fuse_biases(editor: Editor, names: frozenset[str]) -> None:
    for node in [node for node in editor.model.graph.all_nodes() if node.name in names]:
        data, weight = (producer(value, "DequantizeLinear") for value in node.inputs)
        add = sole_reader(node.outputs[0])
        if data and weight and add and any(map(is_constant, add.inputs)):
            _spell_out(editor, node, data, weight)


def _spell_out(editor: Editor, node: ir.Node, data: ir.Node, weight: ir.Node) -> None:
    values, input_scale, zero = data.inputs
    # The fusion looks for a product of two scales. Behind a DQ, that one is not folded away.
    name = f"{name_of(node.outputs[0])}_input_scale"
    one = editor.constant(f"{name}_one", np.uint8(1))
    scale = editor.before(node, "DequantizeLinear", [one, input_scale], name)
    chain = integer_product(editor, node, (values, scale, zero), weight.inputs[0], weight.inputs[1])
    replace_product(editor, node, chain)
