"""A Softmax over an inner axis, with the axes after it joined into one.

The runtime swaps that axis with the last, which is fast only when they are neighbours.
"""

import onnx_ir as ir

from quantcli.graph.edit import Editor, name_of, rank
from quantcli.graph.prepare.opset import WANTED_OPSET, opset_of


def flatten_softmax(editor: Editor, node: ir.Node) -> None:
    x = node.inputs[0]
    result = node.outputs[0]
    axis = node.attributes.get_int("axis", -1)
    axes = rank(result)
    if axes is None or axis % axes >= axes - 2 or opset_of(editor.model) < WANTED_OPSET:
        return
    axis = axis % axes
    step = editor.steps(node, f"{name_of(result)}_flat")
    rest = step("ReduceProd", step("Shape", x, start=axis + 1))
    flat = step("Reshape", x, step("Concat", step("Shape", x, end=axis + 1), rest, axis=0))
    editor.replace(result, step("Reshape", step("Softmax", flat, axis=axis), step("Shape", x)))
