"""Keep ONNX Runtime's own rewrites from undoing or overdoing the plan.

A barrier is a Sum of one tensor: a copy that no fusion looks through.
"""

import onnx_ir as ir

from quantcli.graph.edit import Editor, name_of, other_input, producer, scalar, sole_reader
from quantcli.graph.flow import is_wrong_on_integers
from quantcli.graph.operators import operator_of

# The runtime fuses these into the Gemm before them, which then runs in float.
_JOIN_A_GEMM = {
    "Elu", "HardSigmoid", "LeakyRelu", "Relu", "Selu", "Sigmoid", "Softplus", "Softsign", "Sum",
    "Tanh", "ThresholdedRelu", "Transpose",
}  # fmt: skip


def keep_in_float(editor: Editor, node: ir.Node) -> None:
    """The runtime puts a node that reads from a DQ on integers, and rounds its weights coarsely."""
    source = node.inputs[0]
    maker = source.producer() if source is not None else None
    while maker is not None and operator_of(maker).integer == "moves" and maker.inputs[0]:
        maker = maker.inputs[0].producer()
    if source is not None and maker is not None and maker.op_type == "DequantizeLinear":
        barrier = editor.before(node, "Sum", [source], f"{name_of(source)}_barrier")
        node.replace_input_with(0, barrier)


def avoid_wrong_kernels(editor: Editor) -> None:
    for node in list(editor.model.graph.all_nodes()):
        if is_wrong_on_integers(node):
            keep_in_float(editor, node)


def keep_on_integers(editor: Editor, product: ir.Node) -> None:
    """Part a quantized MatMul or Gemm from a reader that would take it onto a float kernel."""
    result = product.outputs[0]
    if product.op_type == "MatMul":
        add = sole_reader(result)
        if add is None or add.op_type != "Add" or not may_become_gemm(editor.model, product):
            return
        if not _is_integer_bias(other_input(add, result)):
            _part_from_reader(editor, result)
            return
        result = add.outputs[0]
    reader = sole_reader(result)
    if reader is not None and reader.op_type in _JOIN_A_GEMM and not _is_dropped(reader):
        _part_from_reader(editor, result)


def may_become_gemm(model: ir.Model, product: ir.Node) -> bool:
    """The runtime makes a Gemm of MatMul and Add where the shape is 2-D or static."""
    shape = product.outputs[0].shape
    inputs_are_static = all(value.shape and value.shape.is_static() for value in model.graph.inputs)
    return shape is None or len(shape) <= 2 or shape.is_static() or inputs_are_static


def _is_integer_bias(value: ir.Value | None) -> bool:
    node = producer(value, "DequantizeLinear")
    return bool(node and node.inputs[0] and node.inputs[0].dtype == ir.DataType.INT32)


def _is_dropped(node: ir.Node) -> bool:
    """The runtime drops a Relu before a Q that has no negative values."""
    reader = sole_reader(node.outputs[0]) if node.op_type == "Relu" else None
    quantizes = reader is not None and reader.op_type == "QuantizeLinear"
    return bool(reader and quantizes and scalar(reader.inputs[-1]) == 0)


def _part_from_reader(editor: Editor, value: ir.Value) -> None:
    ((reader, index),) = value.uses()
    barrier = editor.before(reader, "Sum", [value], f"{name_of(value)}_barrier")
    reader.replace_input_with(index, barrier)
