"""Fold a Pad of zeros into the convolutions that read it, as "same"-padded exports need."""

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.graph.edit import add_stand_in, constant, inherit, producer, rank, scalar
from quantcli.graph.operators import op_name


def fold_pads(model: ir.Model) -> None:
    for node in model.graph.all_nodes():
        while op_name(node) == "Conv" and _fold_into(node):
            pass


def _fold_into(conv: ir.Node) -> bool:
    pad = producer(conv.inputs[0], "Pad")
    weight = conv.inputs[1]
    axes = rank(weight) if weight is not None else None
    widths = _zero_widths(pad, axes) if pad and axes else None
    is_same = conv.attributes.get_string("auto_pad", "NOTSET").startswith("SAME")
    if pad is None or widths is None or is_same or widths[:, :2].any() or (widths < 0).any():
        return False
    pads = widths[:, 2:].ravel() + (conv.attributes.get_ints("pads") or 0)
    conv.attributes.pop("auto_pad", None)
    conv.attributes.add(ir.AttrInt64s("pads", pads.tolist()))
    source = pad.inputs[0]
    result = pad.outputs[0]
    assert source is not None
    conv.replace_input_with(0, source)
    inherit(conv, pad)
    add_stand_in(source, result)
    return True


def _zero_widths(pad: ir.Node, axes: int) -> Array | None:
    """As [before and after, axes]; None unless it adds a known number of zeros."""
    _, given, filler, chosen = (*pad.inputs, None, None)[:4]
    amounts = constant(given)
    places = np.arange(axes) if chosen is None else constant(chosen)
    with_zeros = filler is None or scalar(filler) == 0
    if pad.attributes.get_string("mode", "constant") != "constant" or not with_zeros:
        return None
    if amounts is None or places is None or amounts.size != 2 * places.size:
        return None
    widths = np.zeros((2, axes), np.int64)
    widths[:, places] = amounts.reshape(2, -1)
    return widths
