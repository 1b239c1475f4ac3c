"""Which convolutions, and which nodes between them, should run on integers.

A node's best side depends on its neighbours', since a tensor that crosses sides is converted.
Two sides with a price for each crossing is a minimum cut, which has an exact answer.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import onnx_ir as ir
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from quantcli.graph.flow import activations, integer_results
from quantcli.graph.operators import Trait, has, operator_of
from quantcli.planning.costs import Costs

_INTEGER = "integer"
_FLOAT = "float"
_TOTAL_CAPACITY = 1 << 28  # the solver counts in int32

Penalties: TypeAlias = Mapping[frozenset[ir.Node], float]  # paid if any of the nodes is on integers


def place(
    prices: Mapping[ir.Node, tuple[float, float]],
    readers: Collection[ir.Node],
    costs: Costs,
    penalties: Penalties | None = None,
) -> set[ir.Node]:
    """The nodes that go on integers.

    `prices` gives each node's in float and on integers. `readers` take integers in any case.
    """
    edges: defaultdict[tuple[Hashable, Hashable], float] = defaultdict(float)
    makers = {value: node for node in prices for value in integer_results(node)}
    for node, (in_float, on_integers) in prices.items():
        edges[_INTEGER, node] += in_float
        edges[node, _FLOAT] += on_integers
        for value in _quantized_inputs(node):
            # One Q serves every integer reader.
            edges[node, value] = math.inf
            edges[value, makers.get(value, _FLOAT)] = costs.conversion(value)
    for value, node in makers.items():
        for reader in _dequantizing_readers(value, readers):
            side = reader if reader in prices else _FLOAT
            edges[node, side] += costs.conversion(value)
    for nodes, penalty in (penalties or {}).items():
        edges[nodes, _FLOAT] = penalty
        edges |= {(node, nodes): math.inf for node in nodes if node in prices}
    integer = _source_side(edges)
    return {node for node in prices if node in integer}


def conversions(integer: Sequence[ir.Node], readers: Collection[ir.Node]) -> list[ir.Value]:
    """The tensors that cross sides when these nodes are on integers, once for each crossing."""
    written = dict.fromkeys(value for node in integer for value in integer_results(node))
    read = dict.fromkeys(value for node in integer for value in _quantized_inputs(node))
    crossing = [value for value in read if value not in written]
    take_integers = {*integer, *readers}
    for value in written:
        crossing += [value for _ in _dequantizing_readers(value, take_integers)]
    return crossing


def _quantized_inputs(node: ir.Node) -> list[ir.Value]:
    inputs = activations(node)
    return inputs[:1] if operator_of(node).layer == "conv" else inputs


def _dequantizing_readers(
    value: ir.Value, take_integers: Collection[ir.Node]
) -> Iterator[ir.Node | None]:
    """None stands for whoever reads the graph's output."""
    if value.is_graph_output():
        yield None
    for reader in value.consumers():
        if reader not in take_integers and not has(reader, Trait.READS_SHAPE):
            yield reader


def _source_side(edges: Mapping[tuple[Hashable, Hashable], float]) -> set[Hashable]:
    """The smallest side of a minimum cut, so that a tie goes to float."""
    vertices = list(dict.fromkeys([_INTEGER, _FLOAT, *(end for edge in edges for end in edge)]))
    number = {vertex: index for index, vertex in enumerate(vertices)}
    amounts = np.array(list(edges.values()))
    total = amounts[np.isfinite(amounts)].sum()
    if not total:
        return {_INTEGER, *(end for (start, end), c in edges.items() if start == _INTEGER and c)}
    amounts = np.minimum(amounts / total, 2) * _TOTAL_CAPACITY
    ends = np.array([[number[start], number[end]] for start, end in edges], np.int32).T
    capacity = csr_array((amounts.astype(np.int32), tuple(ends)), (len(vertices),) * 2)
    spare = capacity - maximum_flow(capacity, 0, 1).flow
    spare.eliminate_zeros()
    return {vertices[index] for index in breadth_first_order(spare, 0, return_predecessors=False)}
