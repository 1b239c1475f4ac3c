"""Nearest upsampling by whole factors, as a Tile with channels last.

In that layout the runtime's Resize copies one byte at a time, and its Tile whole pixels and rows.
The Transposes here cancel those that the runtime puts around integer convolutions.
"""

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.graph.edit import Editor, constant, name_of, producer, sole_reader

# Coordinates and roundings with which output pixel i is input pixel i // factor.
_REPEATS_PIXELS = {("asymmetric", "floor")} | {
    (coordinates, rounding)
    for coordinates in ("half_pixel", "pytorch_half_pixel")
    for rounding in ("round_prefer_floor", "round_prefer_ceil")
}


def upsample_by_tiling(editor: Editor, node: ir.Node) -> None:
    source = producer(node.inputs[0], "DequantizeLinear")
    rounding = sole_reader(node.outputs[0])
    factors = _whole_factors(node)
    if source is None or rounding is None or factors is None:
        return
    if rounding.inputs[1:] != source.inputs[1:]:
        return
    step = editor.steps(node, f"{name_of(node.outputs[0])}_tiled")
    pixels = step("Transpose", source.inputs[0], perm=[0, 2, 3, 1])
    # [N, H, down * W, across * C] lies in memory as [N, H, down, W, across, C] does.
    tiled = step("Tile", pixels, factors)
    grown = step("Reshape", tiled, step("Mul", step("Shape", pixels), factors[[0, 2, 3, 1]]))
    editor.replace(rounding.outputs[0], step("Transpose", grown, perm=[0, 3, 1, 2]))


def _whole_factors(node: ir.Node) -> Array | None:
    """[1, 1, down, across], if the node does no more than repeat each pixel."""
    settings = node.attributes
    coordinates = settings.get_string("coordinate_transformation_mode", "half_pixel")
    rounding = settings.get_string("nearest_mode", "round_prefer_floor")
    factors = _factors(node)
    if (coordinates, rounding) not in _REPEATS_PIXELS or factors is None or len(factors) != 4:
        return None
    whole = (factors[:2] == 1).all() and not (factors % 1).any()
    return factors.astype(np.int64) if whole else None


def _factors(node: ir.Node) -> Array | None:
    scales = constant(node.inputs[2]) if len(node.inputs) > 2 else None
    if scales is not None and scales.size:
        return scales
    before, after = (value.shape if value else None for value in (node.inputs[0], node.outputs[0]))
    if before and after and before.is_static() and after.is_static() and all(before.numpy()):
        return np.divide(after.numpy(), before.numpy())
    return None
