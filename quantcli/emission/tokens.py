"""Inputs with a scale for each token, found as the model runs (Yao et al. 2022, "ZeroQuant").

    y = (round(x / s) W) s,  with s = absmax(x) / 127 for each row of x

One loud token then costs the others no precision. After a ReLU or a GELU, most of the steps go to
positive values, which gains almost a bit.
"""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, name_of
from quantcli.graph.operators import CONTRIB
from quantcli.graph.prepare.opset import opset_of
from quantcli.numerics.rows import RowGrid

_AXES_AS_INPUT_OPSET = 18


class TokenRows(NamedTuple):
    integers: ir.Value
    scale: ir.Value  # of a row that has been divided by its peak
    zero_point: ir.Value
    peaks: ir.Value


def quantize_rows(editor: Editor, node: ir.Node, grid: RowGrid) -> TokenRows:
    """Quantize the first input of `node`, ahead of it."""
    x = node.inputs[0]
    name = f"{name_of(node.outputs[0])}_input"
    step = editor.steps(node, name)
    sizes = step("Abs", x) if grid.symmetric else x
    # ONNX Runtime 1.23 does not reduce an empty tensor along a negative axis.
    last = x.shape.rank() - 1 if x is not None and x.shape is not None else -1
    if opset_of(editor.model) >= _AXES_AS_INPUT_OPSET:
        peaks = step("ReduceMax", sizes, np.array([last]))
    else:
        peaks = step("ReduceMax", sizes, axes=[last])
    peaks = step("Max", peaks, np.float32(grid.least_peak))
    scale = editor.constant(f"{name}_scale", np.float32(1 / grid.steps))
    zero_point = editor.constant(f"{name}_zero", np.uint8(grid.zero_point))
    integers = step("QuantizeLinear", step("Div", x, peaks), scale, zero_point)
    return TokenRows(integers, scale, zero_point, peaks)


def token_product(
    editor: Editor, node: ir.Node, rows: TokenRows, weight: ir.Value, weight_scale: ir.Value
) -> list[ir.Node]:
    """The rows' peaks stay outside the kernel, which would apply them to a fused bias too."""
    name = name_of(node.outputs[0])
    inputs = [rows.integers, weight, rows.scale, weight_scale, rows.zero_point]
    product = editor.make(f"{CONTRIB}.MatMulIntegerToFloat", inputs, f"{name}_unscaled")
    return [product, editor.make("Mul", [product.outputs[0], rows.peaks], f"{name}_scaled")]
