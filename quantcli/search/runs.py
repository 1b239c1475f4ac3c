"""Weigh convolutions in runs: neighbours that leave the integers together share their conversions.

They share the gain too. A feature map is rounded while any node that touches it is on integers, so
raising one convolution between integer neighbours removes only the noise of its weight.

Placement is a minimum cut of time. With rate x loss added to the price of each rounding, the cut
minimizes time + rate x loss exactly, and a higher rate only ever takes more layers off the integers
(parametric maximum flow; Gallo, Grigoriadis and Tarjan 1989).
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import name_of
from quantcli.graph.flow import integer_maker
from quantcli.graph.layers import Layer
from quantcli.numerics.formats import FLOAT32
from quantcli.planning.plan import Plan
from quantcli.search.recipe import Recipe

_RATES = np.geomspace(1e-2, 1e2, 33)  # what the whole loss is worth, as a share of the time

# For each convolution, the part of its loss that comes from each feature map.
MapLosses: TypeAlias = Mapping[Layer, Mapping[ir.Value, float]]


class Share(NamedTuple):
    """A convolution's part, by its loss, in what its run does."""

    run: tuple[Layer, ...]
    time: float  # added
    unrounded: float  # the loss removed from feature maps


def shares_of_runs(
    recipe: Recipe, losses: Mapping[Layer, float], maps: MapLosses
) -> dict[Layer, Share]:
    """`maps` names the convolutions that may leave the integers."""
    planner, start, total = recipe.planner, recipe.plan, sum(losses.values())
    penalties, shares = _penalties(losses, maps), dict[Layer, Share]()
    before, moves = start, dict(recipe.moves)
    for rate in _RATES * start.cost / total if total else ():
        if len(shares) == len(maps):
            break
        staying = planner.integer_nodes_at(start, {k: rate * v for k, v in penalties.items()})
        run = tuple(x for x in maps if x.node not in staying and x not in shares and losses[x])
        if not run:
            continue
        moves |= {x.key: planner.moved(start.layers[x.key], x, FLOAT32, "") for x in run}
        # The cut may also have moved nodes between the layers, which a plan places by time alone.
        after, loss = planner.plan(moves, recipe.clips), sum(losses[x] for x in run)
        time, unrounded = after.cost - before.cost, _rounded(before, maps) - _rounded(after, maps)
        for layer in run:
            shares[layer] = Share(run, *(x * losses[layer] / loss for x in (time, unrounded)))
        before = after
    return shares


def _penalties(losses: Mapping[Layer, float], maps: MapLosses) -> dict[frozenset[ir.Node], float]:
    """The loss that stays while any of some nodes is on integers."""
    penalties: defaultdict[frozenset[ir.Node], float] = defaultdict(float)
    for layer, parts in maps.items():
        penalties[frozenset([layer.node])] += max(losses[layer] - sum(parts.values()), 0)
        for value, loss in parts.items():
            readers = [layer.node] if value is layer.input else value.consumers()
            penalties[frozenset([integer_maker(value) or layer.node, *readers])] += loss
    return penalties


def _rounded(plan: Plan, maps: MapLosses) -> float:
    def is_rounded(layer: Layer, value: ir.Value) -> bool:
        if value is layer.input:
            return layer.name in plan.integer_nodes or name_of(value) in plan.wiring.written
        return name_of(value) in plan.scales

    return sum(loss for x in maps for value, loss in maps[x].items() if is_rounded(x, value))
