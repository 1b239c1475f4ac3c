"""Remove what is there twice: nodes that pass their input on, and copies of an embedding table."""

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import (
    Editor,
    absorb,
    bypass,
    inherit,
    is_constant,
    is_optional_input,
    rank,
    scalar,
    sole_reader,
)
from quantcli.graph.layers import Layer, find_layers, layers_of
from quantcli.graph.operators import op_name


def remove_identities(model: ir.Model) -> None:
    for node in list(model.graph.all_nodes()):
        if node.op_type == "AveragePool" and set(node.attributes.get_ints("dilations", ())) == {1}:
            del node.attributes["dilations"]  # the integer kernel refuses the mere name
        source = _passed_on(node)
        if source is None or is_optional_input(source):
            continue
        maker = source.producer()
        result = node.outputs[0]
        if is_constant(source):
            inherit(source, result)
            bypass(node, source)
        elif maker is not None and sole_reader(source) is node:
            absorb(maker, source, node)
        elif not any(any(layers_of(reader)) for reader in result.consumers()):
            bypass(node, source)  # a layer's input keeps its name, so that users can find it


def _passed_on(node: ir.Node) -> ir.Value | None:
    op = op_name(node)
    source = node.inputs[0] if node.inputs else None
    if source is None:
        return None
    if op == "Cast":
        return source if source.dtype == node.attributes.get_int("to") else None
    if op == "Dropout":
        plain = len(node.inputs) < 3 and not any(
            v.uses() or v.is_graph_output() for v in node.outputs[1:]
        )
        return source if plain else None
    if op in ("Mul", "Div") and (factor := node.inputs[1]) is not None and scalar(factor) == 1:
        return source if (rank(factor) or 0) <= (rank(source) or 0) else None
    return source if op == "Identity" else None


def tie_copies(model: ir.Model) -> None:
    """Tie an output head to its embedding table again, where an exporter wrote it as a copy."""
    editor = Editor(model)
    layers = find_layers(model)
    # Each table once, though both branches of a merged decoder look it up.
    tables = {x.weight: x for x in layers if x.kind == "table" and x.weight.graph is model.graph}
    for table in tables.values():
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
