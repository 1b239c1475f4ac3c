"""Remove nodes that pass their input on unchanged, and settings that change nothing."""

import onnx_ir as ir

from quantcli.graph.edit import absorb, bypass, inherit, is_constant, rank, scalar, sole_reader
from quantcli.graph.layers import layers_of
from quantcli.graph.operators import op_name


def remove_identities(model: ir.Model) -> None:
    for node in list(model.graph.all_nodes()):
        if node.op_type == "AveragePool" and set(node.attributes.get_ints("dilations", ())) == {1}:
            del node.attributes["dilations"]  # the integer kernel refuses the mere name
        source = _passed_on(node)
        if source is None:
            continue
        maker, result = source.producer(), node.outputs[0]
        if is_constant(source):
            inherit(source, result)
            bypass(node, source)
        elif maker is not None and sole_reader(source) is node:
            absorb(maker, source, node)
        elif not any(any(layers_of(reader)) for reader in result.consumers()):
            bypass(node, source)  # a layer's input keeps its name, so that users can find it


def _passed_on(node: ir.Node) -> ir.Value | None:
    op, source = op_name(node), node.inputs[0] if node.inputs else None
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
