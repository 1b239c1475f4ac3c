"""Find the runs of convolutions that should leave the integers together.

Neighbours share their conversions, and their gain too. A feature map is rounded while any node
that touches it is on integers, so raising one convolution between integer neighbours removes only
the noise of its weight.

Placement is a minimum cut of time. With rate x loss added to the price of each rounding, the cut
minimizes time + rate x loss exactly, and a higher rate only ever takes more layers off the integers
(parametric maximum flow; Gallo, Grigoriadis and Tarjan 1989).
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias

import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.deadline import check_deadline
from quantcli.graph.edit import name_of
from quantcli.graph.flow import integer_maker
from quantcli.graph.layers import Layer
from quantcli.numerics.formats import FLOAT32
from quantcli.planning.plan import Plan
from quantcli.planning.timing import Timing
from quantcli.search.recipe import Recipe

# A rate is what the whole loss is worth, as a share of the time. At the first, a move is next to
# free. The last is reached only if some layers have no loss to speak of.
_FIRST_RATE = 0.01
_LAST_RATE = 1e7
_RATE_STEP = 1.25  # layers whose worth differs by less than this may fall into one run
_STRETCHES = 4  # in a run, at most: each takes a plan to price

# For each convolution, the part of its loss that comes from each feature map.
MapLosses: TypeAlias = Mapping[Layer, Mapping[ir.Value, float]]


class Stretch(NamedTuple):
    """A part of a run. Its figures hold once the stretches before it have left the integers."""

    run: tuple[Layer, ...]
    layers: tuple[Layer, ...]
    times: Array  # added
    unrounded: float  # the loss removed from feature maps, whichever layer it was counted for


def find_stretches(
    recipe: Recipe, losses: Mapping[Layer, float], maps: MapLosses
) -> Iterator[Stretch]:
    """The best buy first. `maps` names the convolutions that may leave the integers."""
    planner = recipe.planner
    timing = Timing(planner)
    before = recipe.plan
    moves = dict(recipe.moves)
    for run in _runs(recipe, losses, maps, float(timing.of(before).mean())):
        for layers in _from_the_noisier_end(run, losses):
            for layer in layers:
                moves[layer.key] = planner.moved(recipe.plan.layers[layer.key], layer, FLOAT32, "")
            # The cut may also have moved nodes between the layers, which a plan places by time.
            after = planner.plan(moves, recipe.clips)
            unrounded = _rounded(before, maps) - _rounded(after, maps)
            yield Stretch(run, layers, timing.of(after) - timing.of(before), unrounded)
            before = after


def _from_the_noisier_end(
    run: tuple[Layer, ...], losses: Mapping[Layer, float]
) -> list[tuple[Layer, ...]]:
    """A part of a run is a worse buy than the whole, but may be all that a goal needs."""
    half = len(run) // 2
    if sum(losses[layer] for layer in run[:half]) < sum(losses[layer] for layer in run[-half:]):
        run = run[::-1]
    size = math.ceil(len(run) / _STRETCHES)
    return [run[start : start + size] for start in range(0, len(run), size)]


def _runs(
    recipe: Recipe, losses: Mapping[Layer, float], maps: MapLosses, time: float
) -> Iterator[tuple[Layer, ...]]:
    """The layers that the cut gives up at each higher rate."""
    penalties = _penalties(losses, maps)
    staying = list(maps)
    rate = _FIRST_RATE
    while staying and rate < _LAST_RATE:
        check_deadline()
        time_for_a_loss = rate * time / sum(losses.values())
        priced = {nodes: time_for_a_loss * loss for nodes, loss in penalties.items()}
        integer = recipe.planner.integer_nodes_at(recipe.plan, priced)
        if leaving := tuple(layer for layer in staying if layer.node not in integer):
            yield leaving
        staying = [layer for layer in staying if layer.node in integer]
        rate *= _RATE_STEP
    if staying:
        yield tuple(staying)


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
    """The loss of the feature maps that the plan rounds."""

    def is_rounded(layer: Layer, value: ir.Value) -> bool:
        if value is layer.input:
            return layer.name in plan.integer_nodes or name_of(value) in plan.wiring.written
        return name_of(value) in plan.scales

    return sum(loss for x in maps for value, loss in maps[x].items() if is_rounded(x, value))
