"""A 1x1 convolution as a product that writes floats, so that its result is not rounded.

Integer convolutions keep their channels last, where this one is a plain MatMul. The runtime cancels
the Transposes around it against its neighbours'.
"""

import numpy as np
import onnx_ir as ir

from quantcli.emission.products import replace_node
from quantcli.graph.edit import Editor, constant, name_of, producer, sole_reader
from quantcli.graph.flow import silu_of
from quantcli.graph.operators import CONTRIB

TO_CHANNELS_LAST = [0, 2, 3, 1]
TO_CHANNELS_FIRST = [0, 3, 1, 2]


def pointwise_as_product(editor: Editor, conv: ir.Node) -> None:
    data, weight = (producer(value, "DequantizeLinear") for value in conv.inputs[:2])
    assert data is not None and weight is not None
    result = conv.outputs[0]
    (values, scale, zero) = data.inputs
    step = editor.steps(conv, f"{name_of(result)}_pointwise")
    rows = step("Transpose", values, perm=TO_CHANNELS_LAST)
    matrix = step("Transpose", step("Reshape", weight.inputs[0], np.array([0, -1])), perm=[1, 0])
    inputs = [rows, matrix, scale, weight.inputs[1], zero, None, _float_bias(editor, conv)]
    product = editor.make(f"{CONTRIB}.MatMulIntegerToFloat", inputs, name_of(result))
    last = _channels_last_until(result)
    replace_node(editor, conv, [product])
    last = product.outputs[0] if last is result else last
    back = editor.make("Transpose", [last], name_of(last), perm=TO_CHANNELS_FIRST)
    editor.follow(last, [back], "channels_last")
    # What lies between has another layout than the source's tensors of those names.
    for value in _between(product.outputs[0], last):
        value.name = editor.unique(f"{name_of(value)}_channels_last")
        value.shape = None
    last.shape = None


def _channels_last_until(result: ir.Value) -> ir.Value:
    """A SiLU and its Q go in the product's layout, or else the Transposes would not cancel."""
    silu = silu_of(result)
    rounding = sole_reader(silu[-1].outputs[0]) if silu else None
    return rounding.outputs[0] if rounding and rounding.op_type == "QuantizeLinear" else result


def _between(first: ir.Value, last: ir.Value) -> list[ir.Value]:
    return [] if first is last else [first, *(node.outputs[0] for node in silu_of(first))]


def _float_bias(editor: Editor, conv: ir.Node) -> ir.Value | None:
    bias = conv.inputs[2] if len(conv.inputs) > 2 else None
    if (reader := producer(bias, "DequantizeLinear")) is None:
        return bias
    integers, scales = (np.asarray(constant(part)) for part in reader.inputs)
    return editor.constant(f"{name_of(conv)}_bias", (integers * scales).astype(np.float32))
