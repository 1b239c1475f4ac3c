"""Tie an output head to its embedding table again, where an exporter wrote it out as a copy."""

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, inherit
from quantcli.graph.layers import Layer, find_layers


def tie_copies(model: ir.Model) -> None:
    editor, layers = Editor(model), find_layers(model)
    for table in (x for x in layers if x.kind == "table" and x.weight.graph is model.graph):
        for layer in layers:
            if layer.kind in ("linear", "table") and _is_copy(layer, table):
                inherit(layer.node, layer.weight)
                weight = table.weight
                if bool(layer.axis) != layer.transposed:
                    weight = editor.transposed(layer.node, weight)
                layer.node.replace_input_with(layer.slot, weight)


def _is_copy(layer: Layer, table: Layer) -> bool:
    if layer.weight is table.weight or not table.weight.uses():
        return False
    same_size = (layer.outputs, layer.fan_in) == (table.outputs, table.fan_in)
    pieces = zip(layer.matrix_pieces(), table.matrix_pieces(), strict=True)
    return same_size and all(np.array_equal(ours, theirs) for (_, ours), (_, theirs) in pieces)
