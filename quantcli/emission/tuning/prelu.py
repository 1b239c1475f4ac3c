"""PRelu from operators with vector kernels. The runtime's own takes one value at a time.

PRelu(x) = x + (a - 1) min(x, 0),  which is max(x, a x) where a <= 1
"""

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, Step, constant, name_of, producer


def spell_out_prelu(editor: Editor, node: ir.Node) -> None:
    x, slope = node.inputs
    slopes = constant(slope)
    if slopes is None or slopes.dtype != np.float32 or not slopes.size:
        return
    step = editor.steps(node, name_of(node.outputs[0]))
    if slopes.max() <= 1:
        result = step("Max", x, step("Mul", x, slope))
    else:
        result = step("Add", x, step("Mul", _negative_part(step, x), slopes - np.float32(1)))
    editor.replace(node.outputs[0], result)


def _negative_part(step: Step, x: ir.Value | None) -> ir.Value:
    """On integers where it can be, since they have a quarter of the bytes."""
    reader = producer(x, "DequantizeLinear")
    if reader is None or len(reader.inputs) != 3 or reader.attributes:
        return step("Clip", x, None, np.float32(0))
    integers, scale, zero_point = reader.inputs
    return step("DequantizeLinear", step("Clip", integers, None, zero_point), scale, zero_point)
