"""Copy some of a model's nodes out as a model of their own."""

from collections.abc import Iterable, Iterator, Sequence

import onnx_ir as ir

from quantcli.graph.edit import is_constant


def reads(node: ir.Node) -> Iterator[ir.Value]:
    """A node's inputs, and what its subgraphs take from outside themselves."""
    yield from (value for value in node.inputs if value is not None)
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            graph = attribute.as_graph()
            yield from (
                value for inner in graph for value in reads(inner) if value.graph is not graph
            )


def extract(model: ir.Model, nodes: Sequence[ir.Node], outputs: Iterable[ir.Value]) -> ir.Model:
    """`nodes` must be sorted. Whatever they read and do not make becomes an input."""
    made = {value for node in nodes for value in node.outputs}
    outputs = list(outputs)
    wanted = [*(value for node in nodes for value in reads(node)), *outputs]
    outside = [value for value in dict.fromkeys(wanted) if value not in made]
    view = ir.GraphView(
        [value for value in outside if not is_constant(value)],
        outputs,
        nodes=nodes,
        initializers=[value for value in outside if is_constant(value)],
        opset_imports=model.opset_imports,
        name="part",
    )
    graph = ir.Graph.clone(view)  # type: ignore[arg-type]  # a view has all that cloning reads
    return ir.Model(graph, ir_version=model.ir_version)
