"""Keep the meaning of an old nearest-neighbour Resize, which ONNX's opset converter does not."""

from collections.abc import Iterator

import onnx_ir as ir

from quantcli.graph.operators import op_name

FIRST_RESIZE_OPSET = 10
_COORDINATES, _ROUNDING = "coordinate_transformation_mode", "nearest_mode"
# The retired mode's coordinates lie half a pixel further on, which another rounding makes up for.
_HALF_A_PIXEL_ON = {"floor": "round_prefer_ceil", "round_prefer_floor": "ceil"}


def replace_retired_modes(model: ir.Model) -> None:
    """Before conversion: opset 13 dropped the mode that TensorFlow's exporter writes."""
    for node in _nearest_resizes(model.graph):
        rounding = _HALF_A_PIXEL_ON.get(node.attributes.get_string(_ROUNDING, "round_prefer_floor"))
        if rounding and node.attributes.get_string(_COORDINATES) == "tf_half_pixel_for_nn":
            node.attributes.add(ir.AttrString(_COORDINATES, "half_pixel"))
            node.attributes.add(ir.AttrString(_ROUNDING, rounding))


def restore_rounding(graph: ir.Graph) -> None:
    """After conversion: the first Resize rounds up when it shrinks."""
    for node in _nearest_resizes(graph):
        scales = ir.convenience.get_const_tensor(node.inputs[2]) if node.inputs[2] else None
        if scales is not None and (scales.numpy() <= 1).all():
            node.attributes.add(ir.AttrString(_ROUNDING, "ceil"))


def _nearest_resizes(graph: ir.Graph) -> Iterator[ir.Node]:
    for node in graph.all_nodes():
        if op_name(node) == "Resize" and node.attributes.get_string("mode", "nearest") == "nearest":
            yield node
