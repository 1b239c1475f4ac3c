"""GELU in standard operators, which every runtime has and fuses again."""

import math

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, name_of

_CUBIC = 0.044715


def spell_out_gelu(editor: Editor, node: ir.Node) -> None:
    x = node.inputs[0]
    step = editor.steps(node, name_of(node.outputs[0]))
    _gate(editor, node, step("Erf", step("Div", x, np.float32(math.sqrt(2)))))


def approximate_gelu(editor: Editor, node: ir.Node) -> None:
    """With tanh (Hendrycks and Gimpel 2016), which is within 0.0005 and takes half the time."""
    if node.op_type == "Gelu" and not node.domain:
        node.attributes.add(ir.AttrString("approximate", "tanh"))
        return
    x = node.inputs[0]
    step = editor.steps(node, name_of(node.outputs[0]))
    inner = step("Add", x, step("Mul", step("Pow", x, np.float32(3)), np.float32(_CUBIC)))
    _gate(editor, node, step("Tanh", step("Mul", inner, np.float32(math.sqrt(2 / math.pi)))))


def _gate(editor: Editor, node: ir.Node, odd: ir.Value) -> None:
    """x / 2 * (1 + odd), in the order that runtimes look for."""
    step = editor.steps(node, name_of(node.outputs[0]))
    half = step("Mul", node.inputs[0], np.float32(0.5))
    editor.replace(node.outputs[0], step("Mul", half, step("Add", odd, np.float32(1))))
