"""Copy nodes out as a model of their own, and cut a graph into segments that run in turn."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import is_constant, name_of
from quantcli.graph.flow import trailing_clamp
from quantcli.graph.layers import find_layers, layers_of

# A model with more bytes of float weights than this is never opened whole.
LARGE_MODEL_BYTES = 10**9
_PART_OF_LARGE_MODEL = "quantcli.part_of_large_model"


def is_large(model: ir.Model) -> bool:
    """Its segments are large too, since a caller may hold them all open."""
    if model.graph.meta.get(_PART_OF_LARGE_MODEL):
        return True
    weights = {layer.weight: layer.tensor for layer in find_layers(model)}
    return sum(tensor.nbytes for tensor in weights.values()) > LARGE_MODEL_BYTES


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


def made_by(node: ir.Node) -> Iterator[str]:
    """The names of a node's outputs, after those of the tensors inside its subgraphs."""
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            graph = attribute.as_graph()
            yield from map(name_of, graph.inputs)
            for inner in graph:
                yield from made_by(inner)
    yield from map(name_of, node.outputs)


def leading_to(model: ir.Model, names: Collection[str]) -> ir.Model:
    """A copy with no outputs, of just the nodes that it takes to make these tensors."""
    needed: set[ir.Node | None] = set()
    for node in reversed(model.graph):
        if node in needed or any(name in names for name in made_by(node)):
            needed.add(node)
            needed.update(value.producer() for value in reads(node))
    part = extract(model, [node for node in model.graph if node in needed], [])
    part.graph.meta[_PART_OF_LARGE_MODEL] = is_large(model)
    return part


@dataclass(frozen=True, eq=False)
class Segment:
    model: ir.Model
    survivors: frozenset[str]  # the tensors that later segments or the model's outputs need

    @property
    def inputs(self) -> list[str]:
        return [name_of(value) for value in self.model.graph.inputs]

    def surviving(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in tensors.items() if name in self.survivors}

    def type_inputs(self, tensors: Mapping[str, Any]) -> None:
        """A runtime wants every input typed; where inference failed, the values themselves tell."""
        for value in self.model.graph.inputs:
            if value.type is None:
                given = tensors[name_of(value)]
                first = np.asarray(given[0] if isinstance(given, list) else given)
                kind = ir.TensorType(ir.DataType.from_numpy(first.dtype))
                value.type = ir.SequenceType(kind) if isinstance(given, list) else kind


def split(model: ir.Model, weights: Sequence[float], most: float) -> list[Segment]:
    """Cut wherever the nodes' `weights` would sum past `most`, keeping layers whole."""
    nodes = list(model.graph)
    position = {node: index for index, node in enumerate(nodes)}
    joined = np.zeros(len(nodes) + 1, bool)
    for node in nodes:
        places = [position[part] for part in _parts(node)]
        joined[min(places) + 1 : max(places) + 1] = True
    cuts = [0]
    load = 0.0
    for index, weight in enumerate(weights):
        if load and weight and load + weight > most and not joined[index]:
            cuts.append(index)
            load = 0
        load += weight
    segments: list[Segment] = []
    needed = dict.fromkeys(model.graph.outputs)
    large = is_large(model)
    for start, stop in reversed(list(pairwise([*cuts, len(nodes)]))):
        run = nodes[start:stop]
        made = [value for node in run for value in node.outputs if value in needed]
        part = extract(model, run, made)
        part.graph.meta[_PART_OF_LARGE_MODEL] = large
        for port in (*part.graph.inputs, *part.graph.outputs):
            port.shape = None  # an inferred shape can be wrong, and a port's is enforced
        segments.insert(0, Segment(part, frozenset(map(name_of, needed))))
        needed.update(dict.fromkeys(value for node in run for value in reads(node)))
    return segments


def _parts(node: ir.Node) -> list[ir.Node]:
    """A layer's node, with the Transpose of its weight, its bias and its clamp."""
    parts: list[ir.Node | None] = [node]
    for layer in layers_of(node):
        weight = node.inputs[layer.slot]
        parts += [
            weight.producer() if weight else None,
            layer.output.producer(),
            trailing_clamp(layer.output),
        ]
    return [part for part in parts if part is not None]
