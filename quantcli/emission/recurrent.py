"""An LSTM on ONNX Runtime's integer kernel, which finds its inputs' ranges as it runs."""

import numpy as np

from quantcli.algorithms.rounder import Rounded
from quantcli.graph.edit import Editor, name_of
from quantcli.graph.layers import Layer
from quantcli.graph.operators import CONTRIB

# After an LSTM's own inputs come a scale and a zero point for each of its two weights.
_LSTM_INPUTS = 8


def write_lstm(editor: Editor, layer: Layer, rounded: Rounded) -> None:
    """One of the node's weights. The node is valid once both are written."""
    node = layer.node
    name = name_of(layer.weight)
    integers = layer.from_matrix(rounded.integers()).transpose(0, 2, 1)
    scale = np.tile(rounded.grid.scale.ravel(), (len(integers), 1))  # for each direction
    editor.model.opset_imports.setdefault(CONTRIB, 1)
    node.domain = CONTRIB
    node.op_type = "DynamicQuantizeLSTM"
    node.attributes.pop("layout", None)
    node.resize_inputs(_LSTM_INPUTS + 4)
    place = _LSTM_INPUTS + 2 * (layer.slot - 1)
    node.replace_input_with(layer.slot, editor.constant(f"{name}_int8", integers))
    node.replace_input_with(place, editor.constant(f"{name}_scale", scale))
    node.replace_input_with(
        place + 1, editor.constant(f"{name}_zero", np.zeros_like(scale, np.int8))
    )
