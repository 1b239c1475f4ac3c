"""Inputs with a scale for each token, found as the model runs (Yao et al. 2022, "ZeroQuant").

    y = (round(x / s) W) s,  with s = absmax(x) / 127 for each row of x

One loud token then costs the others no precision.
"""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, name_of
from quantcli.graph.operators import CONTRIB
from quantcli.graph.prepare.opset import opset_of

_AXES_AS_INPUT_OPSET = 18
_LEVELS, _ZERO_POINT = 127, 128
_LEAST_ABSMAX = 1e-30  # a row of zeros must not divide by zero


class TokenRows(NamedTuple):
    integers: ir.Value
    one: ir.Value
    zero_point: ir.Value
    scales: ir.Value  # one for each row


def quantize_rows(editor: Editor, node: ir.Node) -> TokenRows:
    """Quantize the first input of `node`, ahead of it."""
    x, name = node.inputs[0], f"{name_of(node.outputs[0])}_input"
    step = editor.steps(node, name)
    sizes = step("Abs", x)
    # ONNX Runtime 1.23 does not reduce an empty tensor along a negative axis.
    last = x.shape.rank() - 1 if x is not None and x.shape is not None else -1
    if opset_of(editor.model) >= _AXES_AS_INPUT_OPSET:
        absmax = step("ReduceMax", sizes, np.array([last]))
    else:
        absmax = step("ReduceMax", sizes, axes=[last])
    scales = step("Div", step("Max", absmax, np.float32(_LEAST_ABSMAX)), np.float32(_LEVELS))
    one = editor.constant(f"{name}_scale", np.float32(1))
    zero_point = editor.constant(f"{name}_zero", np.uint8(_ZERO_POINT))
    integers = step("QuantizeLinear", step("Div", x, scales), one, zero_point)
    return TokenRows(integers, one, zero_point, scales)


def token_product(
    editor: Editor, node: ir.Node, rows: TokenRows, weight: ir.Value, weight_scale: ir.Value
) -> list[ir.Node]:
    """The rows' scales stay outside the kernel, which would apply them to a fused bias too."""
    name = name_of(node.outputs[0])
    inputs = [rows.integers, weight, rows.one, weight_scale, rows.zero_point]
    product = editor.make(f"{CONTRIB}.MatMulIntegerToFloat", inputs, f"{name}_unscaled")
    return [product, editor.make("Mul", [product.outputs[0], rows.scales], f"{name}_scaled")]
