"""Equalize a recipe's model for the way that its plan quantizes each layer."""

from collections.abc import Mapping
from dataclasses import replace

from quantcli.calibration.statistics import TensorStatistics
from quantcli.equalization import equalize
from quantcli.equalization.strength import Noise
from quantcli.graph.layers import shared_weights
from quantcli.numerics.blocks import BITS, GGML
from quantcli.pipeline.recipe import Recipe
from quantcli.planning.plan import FLOAT_WEIGHTS, INTEGER_INPUTS, Choice
from quantcli.planning.planner import Planner

_LEVELS = {"full": 127, "pairs": 100, "7-bit": 64}


def equalized(
    recipe: Recipe, glimpse: Mapping[str, TensorStatistics], convolutions: bool = True
) -> tuple[Recipe, int]:
    """The new recipe, whose rescaled tensors have extremes but no histograms, and its groups."""
    planner, plan = recipe.planner, recipe.plan
    shared = shared_weights(planner.layers)
    noise = {
        layer.key: _noise(plan.layers[layer.key], planner.target.wide_activations)
        for layer in planner.layers
        if plan.layers[layer.key].precision not in (*FLOAT_WEIGHTS, *GGML)
        if layer.weight not in shared and (convolutions or layer.kind != "conv")
    }
    # A rescaled tensor needs a new range, which only its channels' extremes can give exactly.
    fixed = {
        name
        for name in plan.scales
        if planner.scales.is_set_by_rule(name)
        or not (name in planner.statistics and planner.statistics[name].channels)
    }
    result = equalize(planner.model, planner.statistics, noise, plan.wiring.written, fixed, glimpse)
    statistics = dict(planner.statistics)
    for name, (source, divisor) in result.origins.items():
        channels = statistics[source].channels if source in statistics else None
        if channels and len(channels.low) == len(divisor):
            statistics[name] = statistics[source].rescaled(divisor)
    origins = {name: source for name, (source, _) in result.origins.items()}
    return Recipe(Planner(result.model, statistics, planner.config), origins=origins), result.groups


def observed_again(recipe: Recipe, seen: Mapping[str, TensorStatistics]) -> Recipe:
    """With histograms from `seen`, which rests on fewer batches than the extremes do."""
    if not seen:
        return recipe
    planner, statistics = recipe.planner, dict(recipe.planner.statistics)
    for name, tensor in seen.items():
        statistics[name] = replace(statistics[name], histogram=tensor.histogram)
    return replace(recipe, planner=Planner(planner.model, statistics, planner.config))


def _noise(choice: Choice, wide_activations: bool) -> Noise:
    if choice.precision in BITS:
        return Noise(False, 2 ** (BITS[choice.precision] - 1), choice.block)
    return Noise(
        choice.precision in INTEGER_INPUTS and not wide_activations, _LEVELS[choice.limit], None
    )
