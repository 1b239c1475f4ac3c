"""Spell a QDQ MatMul out in integer operators, so that the runtime fuses its bias too.

From Q/DQ, ONNX Runtime makes the same kernel but leaves the Add as a pass of its own.
"""

import numpy as np
import onnx_ir as ir

from quantcli.emission.products import integer_product, replace_product
from quantcli.graph.edit import Editor, constant, is_constant, name_of, producer, sole_reader


def fuse_biases(editor: Editor, names: frozenset[str]) -> None:
    ones: dict[ir.Graph | None, ir.Value] = {}
    for node in [node for node in editor.model.graph.all_nodes() if node.name in names]:
        data, weight = (producer(value, "DequantizeLinear") for value in node.inputs)
        add = sole_reader(node.outputs[0])
        if not (data and weight and add and any(map(is_constant, add.inputs))):
            continue
        if node.graph not in ones:
            ones[node.graph] = _unfoldable_one(editor, node)
        values, input_scale, zero = data.inputs
        both = np.asarray(constant(input_scale)) * constant(weight.inputs[1])
        scale = editor.constant(f"{name_of(node.outputs[0])}_scale", both)
        inputs = values, ones[node.graph], zero
        replace_product(
            editor, node, integer_product(editor, node, inputs, weight.inputs[0], scale)
        )


def _unfoldable_one(editor: Editor, place: ir.Node) -> ir.Value:
    """The fusion looks for a product of two scales, which must not have been folded by then.

    The runtime folds no DQ. It does copy one for each reader, so they read an Abs of it.
    """
    parts = [editor.constant("one", value) for value in (np.uint8(1), np.float32(1))]
    return editor.before(
        place, "Abs", [editor.before(place, "DequantizeLinear", parts, "one")], "one"
    )
