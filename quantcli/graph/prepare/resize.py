"""Give each Resize its scales or sizes for every axis.

ONNX Runtime moves a Resize into the channels-last layout and forgets to move its `axes`.
"""

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, name_of, rank
from quantcli.graph.operators import op_name

_ROI = 1
_SCALES = 2
_SIZES = 3


def spell_out_axes(model: ir.Model) -> None:
    editor = Editor(model)
    for node in list(model.graph.all_nodes()):
        if has_axes(node) and _can_spell_out(node):
            _spell_out(editor, node)


def has_axes(node: ir.Node) -> bool:
    return op_name(node) == "Resize" and "axes" in node.attributes


def _can_spell_out(node: ir.Node) -> bool:
    """A kept aspect ratio is that of the listed axes alone."""
    settings = node.attributes
    x = node.inputs[0]
    stretches = settings.get_string("keep_aspect_ratio_policy", "stretch") == "stretch"
    crops = settings.get_string("coordinate_transformation_mode") == "tf_crop_and_resize"
    return stretches and not crops and x is not None and rank(x) is not None


def _spell_out(editor: Editor, node: ir.Node) -> None:
    x = node.inputs[0]
    name = name_of(node.outputs[0])
    axes = editor.constant(f"{name}_axes", np.array(node.attributes.pop("axes").as_ints()))
    sizes = node.inputs[_SIZES] if len(node.inputs) > _SIZES else None
    if sizes is None or sizes.shape == [0]:
        assert x is not None
        slot = _SCALES
        unchanged = editor.constant(name, np.ones(rank(x) or 0, np.float32))
    else:
        slot = _SIZES
        unchanged = editor.before(node, "Shape", [x], f"{name}_shape")
    inputs = [unchanged, axes, node.inputs[slot]]
    node.replace_input_with(slot, editor.before(node, "ScatterElements", inputs, f"{name}_all"))
    node.replace_input_with(_ROI, None)
