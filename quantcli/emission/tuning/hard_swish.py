"""HardSwish, which has no integer kernel, as two operators that have.

    HardSwish(x) = x * clip(x + 3, 0, 6) / 6

Quantizing the sum to [0, 6] does the clipping, and reading it back as [0, 1] the division.
"""

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, name_of


def hard_swish_on_integers(editor: Editor, node: ir.Node) -> None:
    x, result, zero = node.inputs[0], node.outputs[0], np.uint8(0)
    step = editor.steps(node, f"{name_of(result)}_gate")
    three = step("DequantizeLinear", np.uint8(1), np.float32(3), zero)
    clipped = step("QuantizeLinear", step("Add", x, three), np.float32(6 / 255), zero)
    gate = step("DequantizeLinear", clipped, np.float32(1 / 255), zero)
    editor.replace(result, step("Mul", x, gate))
