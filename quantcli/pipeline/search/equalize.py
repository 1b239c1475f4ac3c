"""Equalize a recipe's model for the way that its plan quantizes each layer."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from quantcli.calibration.statistics import TensorStatistics
from quantcli.equalization import equalize
from quantcli.equalization.strength import Noise
from quantcli.graph.layers import Layer, shared_weights
from quantcli.numerics.blocks import BITS, GGML
from quantcli.pipeline.observe import observe
from quantcli.pipeline.recipe import Recipe
from quantcli.pipeline.reserve import Numbered
from quantcli.planning.plan import FLOAT_WEIGHTS, INTEGER_INPUTS, Choice
from quantcli.planning.planner import Planner

_LEVELS = {"full": 127, "pairs": 100, "7-bit": 64}


def is_tunable(recipe: Recipe, layer: Layer) -> bool:
    """The ggml formats hold the values that their definition gives, and no others."""
    return layer.computes and recipe.plan.layers[layer.key].precision not in (*FLOAT_WEIGHTS, *GGML)


def equalized(recipe: Recipe, glimpse: Mapping[str, TensorStatistics]) -> tuple[Recipe, int]:
    """The new recipe, whose rescaled tensors have extremes but no histograms, and its groups."""
    planner, plan, rounder = recipe.planner, recipe.plan, recipe.rounder
    shared, statistics = shared_weights(planner.layers), dict(planner.statistics)
    noise = {
        layer.key: _noise(plan.layers[layer.key], planner.target.wide_activations)
        for layer in planner.layers
        if is_tunable(recipe, layer) and layer.weight not in shared
    }
    # A rescaled tensor needs a new range, which only its channels' extremes can give exactly.
    by_channel = {name: len(t.channels.low) for name, t in statistics.items() if t.channels}
    fixed = {n for n in plan.scales if planner.scales.is_set_by_rule(n) or n not in by_channel}
    result = equalize(planner.model, statistics, noise, plan.wiring.written, fixed, glimpse)
    for name, (source, divisor) in result.origins.items():
        if by_channel.get(source) == len(divisor):
            statistics[name] = statistics[source].rescaled(divisor)
    planner = Planner(result.model, statistics, planner.config)
    divisors = {name: divisor for name, (_, divisor) in result.origins.items()}
    samples = rounder.samples and rounder.samples.rescaled(divisors)
    rounder = replace(rounder, samples=samples, shared=shared_weights(planner.layers))
    origins = {name: source for name, (source, _) in result.origins.items()}
    return Recipe(planner, rounder, moves=recipe.moves, origins=origins), result.groups


def observed_again(recipe: Recipe, batches: Iterable[Numbered], label: object) -> Recipe:
    """With histograms of the rescaled tensors, from fewer batches than their extremes rest on."""
    planner, statistics = recipe.planner, dict(recipe.planner.statistics)
    names = [name for name in recipe.origins if name in statistics]
    if not names or not recipe.plan.scales:
        return recipe
    seen = observe(planner.model, names, batches, label, planner.config, by_channel=False)
    for name, tensor in seen.items():
        statistics[name] = replace(statistics[name], histogram=tensor.histogram)
    return replace(recipe, planner=Planner(planner.model, statistics, planner.config))


def _noise(choice: Choice, wide_activations: bool) -> Noise:
    if choice.precision in BITS:
        return Noise(False, 2 ** (BITS[choice.precision] - 1), choice.block)
    rounds_input = choice.precision in INTEGER_INPUTS and not wide_activations
    return Noise(rounds_input, _LEVELS[choice.limit], None)
