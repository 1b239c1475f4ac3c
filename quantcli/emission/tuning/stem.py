"""A convolution that reads an image: folded, or else with a fourth input channel of zeros.

The runtime's direct kernel takes channels four at a time. Otherwise every patch is copied out.
"""

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.emission.tuning.folded_stem import fold_stem
from quantcli.graph.edit import Editor, constant, name_of, producer

_COLOURS = 3
_MOST_ADDED_PRODUCTS = 600  # for each output pixel; more would cost more than the copies do


def tune_stem(editor: Editor, conv: ir.Node) -> None:
    """Either way takes one plain copy, but only while the image still has its channels first."""
    data = producer(conv.inputs[0], "DequantizeLinear")
    rounding = producer(data.inputs[0], "QuantizeLinear") if data else None
    image = rounding.inputs[0] if rounding else None
    if data is None or image is None or producer(image, "Conv") or producer(image, "Transpose"):
        return
    width = image.shape[-1] if image.shape else None
    if not fold_stem(editor, conv, width if isinstance(width, int) else None):
        _add_channel(editor, conv, data)


def _add_channel(editor: Editor, conv: ir.Node, data: ir.Node) -> None:
    weight = producer(conv.inputs[1], "DequantizeLinear")
    integers = constant(weight.inputs[0]) if weight else None
    if weight is None or integers is None or not _pays(conv, integers):
        return
    widths = np.zeros((integers.ndim, 2), np.int64)
    widths[1, 1] = 1
    editor.set_input(weight, 0, np.pad(integers, widths), "padded")
    step = editor.steps(conv, f"{name_of(data.outputs[0])}_padded")
    padded = step("Pad", data.inputs[0], widths.T.ravel())
    conv.replace_input_with(0, step("DequantizeLinear", padded, *data.inputs[1:]))


def _pays(conv: ir.Node, weight: Array) -> bool:
    reads_image = weight.shape[1] == _COLOURS and conv.attributes.get_int("group", 1) == 1
    return reads_image and weight[0, 0].size > 1 and weight[:, 0].size <= _MOST_ADDED_PRODUCTS
