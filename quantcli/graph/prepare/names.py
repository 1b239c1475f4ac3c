"""Give every node and tensor a name that is stable, and unique across subgraphs."""

import onnx_ir as ir

from quantcli.graph.edit import inherit, name_of


def name_everything(model: ir.Model) -> None:
    """An unnamed node is named for its output; a subgraph's tensors and nodes for their path."""
    nodes = {name_of(node) for node in model.graph.all_nodes()}
    _name_graph(model.graph, "", nodes, set(), set())


def _name_graph(
    graph: ir.Graph, path: str, given: set[str], nodes: set[str], values: set[str]
) -> None:
    for node in graph:
        name = name_of(node)
        if not name or path + name in nodes:
            output = next((value.name for value in node.outputs if value.name), "")
            name = _unused(f"{node.op_type}_{output}", given)
        _rename(node, _unused(path + name, nodes))
    outputs = (value for node in graph for value in node.outputs if value.name)
    for value in dict.fromkeys((*graph.inputs, *graph.initializers.values(), *outputs)):
        _rename(value, _unused(path + name_of(value), values))
    for node in graph:
        for key, attribute in node.attributes.items():
            if attribute.type == ir.AttributeType.GRAPH:
                _name_graph(attribute.as_graph(), f"{node.name}/{key}/", given, nodes, values)


def _rename(item: ir.Value | ir.Node, name: str) -> None:
    if item.name != name:
        if item.name:
            inherit(item)
        item.name = name


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name += "_"
    taken.add(name)
    return name
