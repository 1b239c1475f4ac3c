"""Put other nodes in the place of a MatMul or a Gemm."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, constant, is_constant, name_of, producer, sole_reader


def replace_product(editor: Editor, node: ir.Node, chain: list[ir.Node]) -> None:
    """A Gemm's bias becomes an Add."""
    if len(node.inputs) > 2 and node.inputs[2] is not None:
        inputs = [chain[-1].outputs[0], node.inputs[2]]
        chain = [*chain, editor.make("Add", inputs, f"{name_of(node.outputs[0])}_biased")]
    replace_node(editor, node, chain)


def replace_node(editor: Editor, node: ir.Node, chain: list[ir.Node]) -> None:
    """The first of `chain` takes the node's name."""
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
    (values, scale, zero) = data
    name = name_of(node.outputs[0])
    weight_zero = editor.constant(f"{name}_weight_zero", np.int8(0))
    product = editor.make("MatMulInteger", [values, weight, zero, weight_zero], f"{name}_int32")
    scales = editor.make("Mul", [scale, weight_scale], f"{name}_scales")
    wide = editor.make("Cast", product.outputs, f"{name}_whole", to=ir.DataType.FLOAT)
    result = editor.make("Mul", [wide.outputs[0], scales.outputs[0]], f"{name}_scaled")
    return [product, scales, wide, result]


def fuse_biases(editor: Editor, names: frozenset[str]) -> None:
    """Spell QDQ MatMuls out in integer operators, so that the runtime fuses their biases too.

    From QDQ, ONNX Runtime makes the same kernel but leaves the Add as a pass of its own.
    """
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
