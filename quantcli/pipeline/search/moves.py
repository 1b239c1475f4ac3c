"""The steps by which a layer's precision can be raised, and what each one costs."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from quantcli.config import Precision
from quantcli.graph.layers import Layer
from quantcli.pipeline.recipe import Recipe
from quantcli.pipeline.search.probe import Prober
from quantcli.planning.plan import Choice

_LADDER: dict[Precision, tuple[Precision, ...]] = {
    "int8": ("int8-dynamic", "int8-weights", "float32"),
    "int8-dynamic": ("int8-weights", "float32"),
    "int4": ("int8-block", "float32"),
    "q4_0": ("q8_0", "float32"),
    "q4_1": ("q8_0", "float32"),
}
_BITS = {
    "float32": 32,
    "fp16": 16,
    "int8-block": 8.5,
    "q8_0": 8.5,
    "int4": 4.6,
    "q4_0": 4.5,
    "q4_1": 5.5,
}
_FOUR_MORE_BITS = 1 / 256  # of the noise


class Move(NamedTuple):
    layer: Layer
    choice: Choice
    left: float  # the layer's noise after it


def rungs(
    recipe: Recipe, prober: Prober, layer: Layer, choice: Choice, purpose: str
) -> Iterator[Move]:
    """The moves from `choice`, the smallest first. Each is measured only when it is reached."""
    planner = recipe.planner
    first, sqnr = (
        recipe.plan.layers[layer.key],
        prober.sensitivities(recipe.plan.layers).get(layer.key),
    )
    harm = "" if sqnr is None else f" ({sqnr:.1f} dB with only it in {first.precision})"
    reason = f"the outputs are sensitive to it{harm}: raised {purpose}"
    for precision in _LADDER.get(choice.precision, ("float32",)):
        if precision == "int8-dynamic" and not (layer.kind == "linear" and planner.target.ort_cpu):
            continue
        raised = planner.moved(choice, layer, precision, reason)
        if precision == "float32" or not prober.was_ranked(layer):
            yield Move(layer, raised, 0)
        elif precision in ("int8-block", "q8_0"):
            yield Move(layer, raised, prober.noise(layer, choice) * _FOUR_MORE_BITS)
        else:
            yield Move(layer, raised, prober.noise(layer, raised))


def moved(recipe: Recipe, moves: Iterable[Move]) -> Recipe:
    chosen = {move.layer.key: move.choice for move in moves}
    return replace(recipe, moves={**recipe.moves, **chosen}) if chosen else recipe


def added_time(recipe: Recipe, move: Move) -> float:
    """As a share of the model's, by the cost model."""
    if recipe.planner.config.effective_mode == "weights" or not recipe.plan.cost:
        return 0
    return max(moved(recipe, [move]).plan.cost / recipe.plan.cost - 1, 0)


def added_bytes(recipe: Recipe, move: Move) -> float:
    return _bytes(move.layer, move.choice) - _bytes(move.layer, recipe.plan.layers[move.layer.key])


def weight_bytes(recipe: Recipe) -> float:
    layers, choices = recipe.planner.layers, recipe.plan.layers
    return sum({layer.weight: _bytes(layer, choices[layer.key]) for layer in layers}.values())


def _bytes(layer: Layer, choice: Choice) -> float:
    return math.prod(layer.shape) * _BITS.get(choice.precision, 8) / 8
