"""ReduceMax and ReduceMin, whose axes became an input in opset 18."""

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Step
from quantcli.graph.prepare.opset import opset_of

_AXES_AS_INPUT_OPSET = 18


def reduced(model: ir.Model, step: Step, op: str, x: ir.Value | None, axis: int) -> ir.Value:
    """The axis stays, with size 1. ONNX Runtime 1.23 needs it positive for an empty tensor."""
    if opset_of(model) >= _AXES_AS_INPUT_OPSET:
        return step(op, x, np.array([axis]))
    return step(op, x, axes=[axis])
