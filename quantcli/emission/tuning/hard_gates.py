"""HardSigmoid and HardSwish, which have no integer kernel, from operators that have.

    HardSigmoid(x) = clip(x - low, 0, high - low) / (high - low)
    HardSwish(x) = x * HardSigmoid(x),  with low = -3 and high = 3

Quantizing to that range does the clipping, and reading the integers back as [0, 1] the division.
"""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir

from quantcli.emission.tuning.scalars import unrounded
from quantcli.graph.edit import Editor, Step, name_of, scalar, sole_reader
from quantcli.graph.flow import hard_sigmoid_ramp
from quantcli.numerics.affine import Range

_LEVELS = 255
_ZERO = np.uint8(0)
_UNIT_STEP = np.float32(1 / _LEVELS)


def hard_swish_on_integers(editor: Editor, node: ir.Node) -> None:
    x = node.inputs[0]
    result = node.outputs[0]
    step = editor.steps(node, f"{name_of(result)}_gate")
    gate = step("DequantizeLinear", _ramp(step, x, (-3, 3)), _UNIT_STEP, _ZERO)
    editor.replace(result, step("Mul", x, gate))


def hard_sigmoid_on_integers(editor: Editor, node: ir.Node, absorbed: Collection[str]) -> None:
    """The kernel before it writes the gate itself, where nothing else reads that kernel."""
    rounding = sole_reader(node.outputs[0])
    if rounding is None or scalar(rounding.inputs[1]) != _UNIT_STEP:
        return
    step = editor.steps(node, f"{name_of(node.outputs[0])}_gate")
    low, high = hard_sigmoid_ramp(node)
    source = unrounded(node.inputs[0], absorbed)
    if source is not None and low <= 0 <= high:
        width = (high - low) / _LEVELS
        gate = step("QuantizeLinear", source, np.float32(width), np.uint8(round(-low / width)))
    else:
        gate = _ramp(step, node.inputs[0], (low, high))
    editor.replace(rounding.outputs[0], gate)


def _ramp(step: Step, x: ir.Value | None, ramp: Range) -> ir.Value:
    """0 where x is at the ramp's start or below, and 255 at its end or above."""
    low, high = ramp
    sign = np.uint8(1 - np.sign(low))
    size = np.float32(abs(low) or 1)
    shifted = step("Add", x, step("DequantizeLinear", sign, size, np.uint8(1)))
    return step("QuantizeLinear", shifted, np.float32((high - low) / _LEVELS), _ZERO)
