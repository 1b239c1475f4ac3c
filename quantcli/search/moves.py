"""The steps by which a layer's precision can be raised, and what each one costs."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from quantcli.graph.layers import Layer
from quantcli.numerics.formats import FLOAT32
from quantcli.planning.choices import has_kernel
from quantcli.planning.plan import Choice
from quantcli.search.recipe import Recipe
from quantcli.search.sensitivity import SensitivityAnalyzer

_FOUR_MORE_BITS = 1 / 256  # of the noise


class Move(NamedTuple):
    layer: Layer
    choice: Choice
    residual_noise: float  # the layer's own, after the move


def higher_precisions(
    recipe: Recipe, analyzer: SensitivityAnalyzer, layer: Layer, choice: Choice, purpose: str
) -> Iterator[Move]:
    """The moves from `choice`, the smallest first. Each is measured only when it is reached."""
    planner = recipe.planner
    first, sqnr = (
        recipe.plan.layers[layer.key],
        analyzer.sensitivities(recipe.plan.layers).get(layer.key),
    )
    harm = "" if sqnr is None else f" ({sqnr:.1f} dB with only it in {first.format.name})"
    reason = f"the outputs are sensitive to it{harm}: raised {purpose}"
    for format in choice.format.higher_precisions():
        if format.name not in planner.target.formats or not has_kernel(layer, format):
            continue
        raised = planner.moved(choice, layer, format, reason)
        if format is FLOAT32 or not analyzer.was_ranked(layer):
            yield Move(layer, raised, 0)
        elif format.blocked:
            yield Move(layer, raised, analyzer.noise(layer, choice) * _FOUR_MORE_BITS)
        else:
            yield Move(layer, raised, analyzer.noise(layer, raised))


def moved(recipe: Recipe, moves: Iterable[Move]) -> Recipe:
    chosen = {move.layer.key: move.choice for move in moves}
    return replace(recipe, moves={**recipe.moves, **chosen}) if chosen else recipe


def added_time(recipe: Recipe, move: Move) -> float:
    """As a share of the model's, by the cost model."""
    if not recipe.plan.cost or not recipe.plan.layers[move.layer.key].format.ranges:
        return 0
    return max(moved(recipe, [move]).plan.cost / recipe.plan.cost - 1, 0)


def added_bytes(recipe: Recipe, move: Move) -> float:
    return _bytes(move.layer, move.choice) - _bytes(move.layer, recipe.plan.layers[move.layer.key])


def weight_bytes(recipe: Recipe) -> float:
    layers, choices = recipe.planner.layers, recipe.plan.layers
    return sum({layer.weight: _bytes(layer, choices[layer.key]) for layer in layers}.values())


def _bytes(layer: Layer, choice: Choice) -> float:
    return math.prod(layer.shape) * (choice.format.bits + choice.format.scale_bits) / 8
