"""A fourth input channel, of zeros, for a convolution that reads an image.

The runtime's direct kernel takes channels four at a time. Without it, every patch is copied out.
"""

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.graph.edit import Editor, constant, name_of, producer

_COLOURS = 3
_MOST_ADDED_PRODUCTS = 600  # for each output pixel; more would cost more than the copies do


def pad_stem(editor: Editor, conv: ir.Node) -> None:
    data, weight = (producer(value, "DequantizeLinear") for value in conv.inputs[:2])
    integers = constant(weight.inputs[0]) if weight else None
    if data is None or weight is None or integers is None or not _pays(conv, data, integers):
        return
    widths = np.zeros((integers.ndim, 2), np.int64)
    widths[1, 1] = 1
    editor.set_input(weight, 0, np.pad(integers, widths), "padded")
    step = editor.steps(conv, f"{name_of(data.outputs[0])}_padded")
    padded = step("Pad", data.inputs[0], widths.T.ravel())
    conv.replace_input_with(0, step("DequantizeLinear", padded, *data.inputs[1:]))


def _pays(conv: ir.Node, data: ir.Node, weight: Array) -> bool:
    """Padding is a plain copy only while the image still has its channels first."""
    rounding = producer(data.inputs[0], "QuantizeLinear")
    maker = rounding.inputs[0].producer() if rounding and rounding.inputs[0] else None
    channels_last = maker is not None and maker.op_type in ("Conv", "Transpose")
    reads_image = weight.shape[1] == _COLOURS and conv.attributes.get_int("group", 1) == 1
    is_small = weight[0, 0].size > 1 and weight[:, 0].size <= _MOST_ADDED_PRODUCTS
    return reads_image and is_small and not channels_last
