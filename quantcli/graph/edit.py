"""Small questions about a graph, and small changes to it, that every rewrite needs."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from quantcli.arrays import Array
from quantcli.graph.operators import Trait, has, op_name
from quantcli.graph.storage import stored

Step: TypeAlias = Callable[..., ir.Value]

_ALIASES = "quantcli.aliases"
_STAND_INS = "quantcli.stand_ins"


def name_of(item: ir.Value | ir.Node) -> str:
    return item.name or ""


def is_constant(value: ir.Value | None) -> bool:
    return value is not None and value.const_value is not None


def is_optional_input(value: ir.Value | None) -> bool:
    """An input with a default value. In a prepared graph, only an Identity reads it."""
    return value is not None and is_constant(value) and value.is_graph_input()


def constant(value: ir.Value | None) -> Array | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def scalar(value: ir.Value | None) -> float | None:
    """The number in a constant of one element."""
    if value is None or value.const_value is None or value.const_value.size != 1:
        return None
    return float(value.const_value.numpy().item())


def rank(value: ir.Value) -> int | None:
    return None if value.shape is None else len(value.shape)


def producer(value: ir.Value | None, op: str) -> ir.Node | None:
    """The node that makes `value`, if it is an `op`."""
    node = value.producer() if value is not None else None
    return node if node is not None and op_name(node) == op else None


def sole_reader(value: ir.Value) -> ir.Node | None:
    """The only node that sees `value`, if it is in the same graph."""
    uses = list(value.uses())
    if len(uses) != 1 or value.is_graph_output() or uses[0].node.graph is not value.graph:
        return None
    return uses[0].node


def other_input(node: ir.Node, value: ir.Value | None) -> ir.Value | None:
    """Of a node's two inputs, the one that is not `value`."""
    return node.inputs[1] if node.inputs[0] is value else node.inputs[0]


def aliases(item: ir.Value | ir.Node) -> frozenset[str]:
    """The source names that a node or weight answers to: its own, and those folded into it."""
    return item.meta.get(_ALIASES, frozenset()) | {name_of(item)}


def inherit(heir: ir.Value | ir.Node, *sources: ir.Value | ir.Node | None) -> None:
    names = (aliases(source) for source in sources if source is not None)
    heir.meta[_ALIASES] = aliases(heir).union(*names)


def stand_ins(value: ir.Value) -> frozenset[str]:
    """The source tensors that held all of its values, and so have a range that suits it."""
    return value.meta.get(_STAND_INS, frozenset())


def add_stand_in(value: ir.Value, source: ir.Value) -> None:
    value.meta[_STAND_INS] = stand_ins(value) | stand_ins(source) | {name_of(source)}


def all_values(model: ir.Model) -> Iterable[ir.Value]:
    for graph in model.graphs():
        yield from graph.inputs
        yield from graph.initializers.values()
        for node in graph:
            yield from (value for value in node.outputs if value.name)


def fixed_values(model: ir.Model) -> set[ir.Value]:
    """Constants, and all that is computed from constants alone. The graph must be sorted."""
    fixed = {value for graph in model.graphs() for value in graph.initializers.values()}
    for node in model.graph.all_nodes():
        varies = has(node, Trait.RANDOM | Trait.CONTROL_FLOW)
        if not varies and all(value is None or value in fixed for value in node.inputs):
            fixed.update(node.outputs)
    return fixed


def remove_unused(model: ir.Model) -> None:
    RemoveUnusedNodesPass()(model)
    for graph in model.graph.subgraphs():
        for name, value in list(graph.initializers.items()):
            if not value.uses() and not value.is_graph_output():
                del graph.initializers[name]


class Editor:
    """Adds nodes and constants to a model, under names that nothing else in it has."""

    def __init__(self, model: ir.Model) -> None:
        self.model = model
        self._taken = {name_of(value) for value in all_values(model)}
        self._taken |= {name_of(node) for node in model.graph.all_nodes()}
        self._repeats: dict[str, int] = {}

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._repeats[wanted] = self._repeats.get(wanted, 1) + 1
            name = f"{wanted}_{self._repeats[wanted]}"
        self._taken.add(name)
        return name

    def constant(
        self,
        name: str,
        content: Array | np.generic | ir.TensorProtocol,
        graph: ir.Graph | None = None,
    ) -> ir.Value:
        """An initializer, by default of the main graph, where every subgraph sees it."""
        is_array = isinstance(content, np.ndarray | np.generic)
        tensor: Any = stored(np.asarray(content)) if is_array else content
        value = ir.Value(
            name=self.unique(name),
            type=ir.TensorType(tensor.dtype),
            shape=tensor.shape,
            const_value=tensor,
        )
        (self.model.graph if graph is None else graph).register_initializer(value)
        return value

    def make(
        self,
        op: str,
        inputs: Sequence[ir.Value | None],
        name: str,
        outputs: int = 1,
        **attributes: Any,
    ) -> ir.Node:
        """A node that is in no graph yet. `op` may start with a domain."""
        domain, _, op_type = op.rpartition(".")
        if domain:
            self.model.opset_imports.setdefault(domain, 1)
        values = [ir.Value(name=self.unique(name)) for _ in range(outputs)]
        node_name = self.unique(f"{name}/{op_type}")
        return ir.node(op_type, inputs, attributes, domain=domain, outputs=values, name=node_name)

    def before(
        self,
        place: ir.Node,
        op: str,
        inputs: Sequence[ir.Value | None],
        name: str,
        **attributes: Any,
    ) -> ir.Value:
        """Insert a node ahead of `place`, and return its output."""
        node = self.make(op, inputs, name, **attributes)
        place.prepend(node)
        return node.outputs[0]

    def steps(self, place: ir.Node, name: str) -> Step:
        """A function that inserts a node ahead of `place`. Arrays become constants."""

        def step(
            op: str, *inputs: ir.Value | Array | np.generic | None, **attributes: Any
        ) -> ir.Value:
            values = [
                self.constant(name, v) if isinstance(v, np.ndarray | np.generic) else v
                for v in inputs
            ]
            return self.before(place, op, values, name, **attributes)

        return step

    def transposed(self, place: ir.Node, matrix: ir.Value) -> ir.Value:
        return self.before(place, "Transpose", [matrix], f"{name_of(matrix)}_T", perm=[1, 0])

    def replace(self, old: ir.Value, new: ir.Value, suffix: str = "replaced") -> None:
        """Give `new` the name, type and readers of `old`."""
        old.replace_all_uses_with(new, replace_graph_outputs=True)
        name = name_of(old)
        old.name = self.unique(f"{name}_{suffix}")
        new.name = name
        new.type = old.type
        new.shape = old.shape
        new.doc_string = old.doc_string

    def follow(self, value: ir.Value, nodes: Sequence[ir.Node], suffix: str) -> ir.Value:
        """Insert a chain of nodes after `value`. Its end takes over the name and readers."""
        end = nodes[-1].outputs[0]
        maker = value.producer()
        assert maker is not None
        maker.append(nodes)
        self.replace(value, end, suffix)
        for node, index in list(end.uses()):
            if node in nodes:
                node.replace_input_with(index, value)
        return end

    def collapse(
        self,
        nodes: Sequence[ir.Node],
        op: str,
        inputs: Sequence[ir.Value | None],
        **attributes: Any,
    ) -> None:
        """Compute the output of the last of `nodes` with one node, which answers to their names."""
        last = nodes[-1]
        node = self.make(op, inputs, name_of(last.outputs[0]), **attributes)
        inherit(node, *nodes)
        last.prepend(node)
        self.replace(last.outputs[0], node.outputs[0])

    def set_input(
        self, node: ir.Node, index: int, array: Array | ir.TensorProtocol, suffix: str
    ) -> ir.Value:
        """Give a node a constant of its own in place of one that others may share."""
        if index >= len(node.inputs):
            node.resize_inputs(index + 1)
        old = node.inputs[index]
        value = self.constant(f"{name_of(old or node)}_{suffix}", array)
        inherit(value, old)
        node.replace_input_with(index, value)
        return value


def absorb(node: ir.Node, value: ir.Value, follower: ir.Node) -> None:
    """Remove `follower`, the sole reader of `value`, now that `node` does its work too."""
    inherit(node, follower, *(v for v in follower.inputs if is_constant(v)))
    result = follower.outputs[0]
    graph = follower.graph
    assert graph is not None
    result.replace_all_uses_with(value, replace_graph_outputs=True)
    graph.remove(follower, safe=True)
    value.name = result.name
    value.type = result.type
    value.shape = result.shape


def bypass(node: ir.Node, source: ir.Value) -> bool:
    """Remove a node that passes `source` on unchanged, unless it names a graph's output."""
    if node.outputs[0].is_graph_output() or node.graph is None:
        return False
    node.outputs[0].replace_all_uses_with(source)
    node.graph.remove(node, safe=True)
    return True
