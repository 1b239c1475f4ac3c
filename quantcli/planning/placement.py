"""Which convolutions, and which nodes between them, should run on integers.

A node's best side depends on its neighbours', since a tensor that crosses sides is converted.
Two sides with a price for each crossing is a minimum cut, which has an exact answer.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from typing import TypeAlias

import numpy as np
import onnx_ir as ir
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from quantcli.graph.flow import activations, integer_maker, integer_results
from quantcli.graph.operators import Trait, has, operator_of
from quantcli.planning.costs import Costs

_INTEGER, _FLOAT = "integer", "float"
_TOTAL_CAPACITY = 1 << 28  # the solver counts in int32

Penalties: TypeAlias = Mapping[frozenset[ir.Node], float]  # paid if any of the nodes is on integers


def place(
    prices: Mapping[ir.Node, tuple[float, float]],
    readers: Collection[ir.Node],
    costs: Costs,
    penalties: Penalties | None = None,
) -> tuple[set[ir.Node], float]:
    """The nodes that go on integers, and the whole price.

    `prices` gives each node's in float and on integers. `readers` take integers in any case.
    """
    edges: defaultdict[tuple[Hashable, Hashable], float] = defaultdict(float)
    makers = {value: node for node in prices for value in integer_results(node)}
    for node, (in_float, on_integers) in prices.items():
        edges[_INTEGER, node] += in_float
        edges[node, _FLOAT] += on_integers
        for value in activations(node)[: 1 if operator_of(node).layer == "conv" else None]:
            # One Q serves every integer reader.
            edges[node, value] = math.inf
            edges[value, makers.get(value, _FLOAT)] = costs.conversion(value)
    for value, node in makers.items():
        sides: list[Hashable] = [_FLOAT] if value.is_graph_output() else []
        sides += [
            r if r in prices else _FLOAT
            for r in value.consumers()
            if r not in readers and not has(r, Trait.READS_SHAPE)
        ]
        for side in sides:
            edges[node, side] += costs.conversion(value)
    for nodes, penalty in (penalties or {}).items():
        edges[nodes, _FLOAT] = penalty
        edges |= {(node, nodes): math.inf for node in nodes if node in prices}
    integer = _source_side(edges)
    price = sum(c for (start, end), c in edges.items() if start in integer and end not in integer)
    return {node for node in prices if node in integer}, price


def neighbourhood(start: ir.Node, connectors: Collection[ir.Node]) -> list[ir.Node]:
    """`start`, the connectors joined to it, and every node that shares a tensor with them."""
    found = {start: None}
    pending = [start]
    while pending:
        node = pending.pop()
        for value in (*activations(node), *integer_results(node)):
            for other in (integer_maker(value), *value.consumers()):
                if other is not None and other not in found:
                    found[other] = None
                    pending += [other] if other in connectors else []
    return list(found)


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
