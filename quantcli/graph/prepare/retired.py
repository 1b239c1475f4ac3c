"""Spell out operators of early opsets that ONNX dropped, and ONNX Runtime refuses in later ones."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.graph.edit import Editor, Step, name_of

_END = np.iinfo(np.int64).max


def spell_out_retired(model: ir.Model) -> None:
    editor = Editor(model)
    for node in list(model.graph.all_nodes()):
        if not node.domain and node.op_type in _SPELLINGS:
            _spell_out(editor, node)


def _spell_out(editor: Editor, node: ir.Node) -> None:
    step = editor.steps(node, name_of(node.outputs[0]))
    editor.replace(node.outputs[0], _SPELLINGS[node.op_type](step, node))
    assert node.graph is not None
    node.graph.remove(node, safe=True)


def _number(node: ir.Node, key: str, default: float = 1) -> Array:
    return np.array(node.attributes.get_float(key, default), np.float32)


def _scale(step: Step, node: ir.Node) -> ir.Value:
    return step("Mul", node.inputs[0], _number(node, "scale"))


def _affine(step: Step, node: ir.Node) -> ir.Value:
    scaled = step("Mul", node.inputs[0], _number(node, "alpha"))
    return step("Add", scaled, _number(node, "beta", 0))


def _image_scaler(step: Step, node: ir.Node) -> ir.Value:
    bias = np.array(node.attributes.get_floats("bias", (0,)), np.float32)
    return step("Add", _scale(step, node), bias.reshape(-1, 1, 1))


def _scaled(function: str) -> Callable[[Step, ir.Node], ir.Value]:
    """alpha * function(beta * x)"""

    def spell(step: Step, node: ir.Node) -> ir.Value:
        inner = step("Mul", node.inputs[0], _number(node, "beta"))
        return step("Mul", step(function, inner), _number(node, "alpha"))

    return spell


def _crop(step: Step, node: ir.Node) -> ir.Value:
    left, top, right, bottom = node.attributes.get_ints("border", (0, 0, 0, 0))
    starts = np.array([top, left])
    size = node.attributes.get_ints("scale")
    ends = starts + size if size else np.array([-bottom or _END, -right or _END])
    return step("Slice", node.inputs[0], starts, ends, np.array([2, 3]))


_SPELLINGS: dict[str, Callable[[Step, ir.Node], ir.Value]] = {
    "Affine": _affine,
    "Crop": _crop,
    "DynamicSlice": lambda step, node: step("Slice", *node.inputs),
    "ImageScaler": _image_scaler,
    "ParametricSoftplus": _scaled("Softplus"),
    "Scale": _scale,
    "ScaledTanh": _scaled("Tanh"),
}
