"""Recipes for a graph that gives the same results from other inner tensors.

A tensor whose values change gets a new name, and its statistics and sampled rows follow from its
source's. It has exact extremes, but no histogram until it is observed again.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import onnx_ir as ir

from quantcli.algorithms.centring import centre
from quantcli.algorithms.equalization import equalize
from quantcli.algorithms.equalization.rescale import remove_divisions
from quantcli.algorithms.equalization.strength import Noise
from quantcli.calibration.observe import Observe
from quantcli.calibration.samples import Samples
from quantcli.calibration.statistics import TensorStatistics
from quantcli.data.split import Numbered
from quantcli.graph.edit import all_values, name_of, producer
from quantcli.graph.layers import Layer, shared_weights
from quantcli.planning.plan import Choice
from quantcli.search.recipe import Recipe

_LEVELS = {"full": 127, "pairs": 100, "reduce_range": 64}


def is_tunable(recipe: Recipe, layer: Layer) -> bool:
    return layer.computes and recipe.plan.layers[layer.key].format.tunable


def centred(recipe: Recipe) -> Recipe | None:
    """None if no tensor can be centred."""
    planner = recipe.planner
    plan = recipe.plan
    readers = [
        layer
        for layer in planner.layers
        if layer.kind == "linear" and is_tunable(recipe, layer)
        if plan.layers[layer.key].format.static and not planner.target.wide_activations
    ]
    if not readers:
        return None
    inputs = {name_of(layer.input) for layer in readers if layer.input}
    fixed = {n for n in plan.scales if planner.scales.is_set_by_rule(n) or n not in inputs}
    result = centre(planner.model, planner.statistics, {x.key for x in readers}, fixed)
    if not result.origins:
        return None
    origins = {name: source for name, (source, _) in result.origins.items()}
    centres = {name: offsets for name, (_, offsets) in result.origins.items()}
    recipe = replace(recipe, clips={}, origins=origins, centres=centres)
    samples = recipe.rounder.samples
    samples = samples and samples.centred(dict(result.origins.values()))
    return _with_model(recipe, result.model, _with_centred(recipe, planner.statistics), samples)


def equalized(recipe: Recipe, fit_statistics: Mapping[str, TensorStatistics]) -> tuple[Recipe, int]:
    """The new recipe, and the number of groups of tensors that were rescaled."""
    planner = recipe.planner
    plan = recipe.plan
    shared = shared_weights(planner.layers)
    statistics = dict(planner.statistics)
    noise = {
        layer.key: _noise(plan.layers[layer.key], planner.target.wide_activations)
        for layer in planner.layers
        if is_tunable(recipe, layer) and layer.weight not in shared
    }
    # A rescaled tensor needs a new range, which only its channels' extremes can give exactly.
    by_channel = {name: len(t.channels.low) for name, t in statistics.items() if t.channels}
    fixed = {n for n in plan.scales if planner.scales.is_set_by_rule(n) or n not in by_channel}
    fit_statistics = _with_centred(recipe, fit_statistics)
    result = equalize(planner.model, statistics, noise, plan.wiring.written, fixed, fit_statistics)
    for name, (source, divisor) in result.origins.items():
        if by_channel.get(source) == len(divisor):
            statistics[name] = statistics[source].rescaled(divisor)
    divisors = {name: divisor for name, (_, divisor) in result.origins.items()}
    samples = recipe.rounder.samples and recipe.rounder.samples.rescaled(divisors)
    origins = {name: source for name, (source, _) in result.origins.items()}
    recipe = replace(recipe, clips={}, origins={**recipe.origins, **origins})
    return _with_model(recipe, result.model, statistics, samples), result.groups


def unsmoothed(recipe: Recipe) -> tuple[Recipe, int]:
    """Without the Muls that equalization added for a range that their readers no longer have."""
    planner = recipe.planner
    needless: dict[str, bool] = {}
    for layer in planner.layers:
        division = producer(layer.input, "Mul")
        if division is None or (source := division.inputs[0]) is None:
            continue
        name = name_of(division.outputs[0])
        if recipe.origins.get(name) == name_of(source):
            format = recipe.plan.layers[layer.key].format
            gains = format.blocked or (format.ranges and not format.per_token)
            needless[name] = needless.get(name, True) and not gains
    names = {name for name in needless if needless[name]}
    if not names:
        return recipe, 0
    model = remove_divisions(planner.model, names)
    return _with_model(recipe, model, planner.statistics, recipe.rounder.samples), len(names)


def observed_again(recipe: Recipe, batches: Iterable[Numbered], observe: Observe) -> Recipe:
    """With histograms of the new tensors, from fewer batches than their extremes rest on."""
    planner = recipe.planner
    statistics = dict(planner.statistics)
    present = set(map(name_of, all_values(planner.model)))
    names = [name for name in recipe.origins if name in statistics and name in present]
    if not names or not recipe.plan.scales:
        return recipe
    seen = observe(planner.model, names, batches, by_channel=False)
    for name, tensor in seen.items():
        statistics[name] = replace(statistics[name], histogram=tensor.histogram)
    return replace(recipe, planner=planner.with_model(planner.model, statistics))


def _with_model(
    recipe: Recipe,
    model: ir.Model,
    statistics: Mapping[str, TensorStatistics],
    samples: Samples | None,
) -> Recipe:
    planner = recipe.planner.with_model(model, statistics)
    rounder = replace(recipe.rounder, samples=samples, shared=shared_weights(planner.layers))
    return replace(recipe, planner=planner, rounder=rounder)


def _with_centred(
    recipe: Recipe, statistics: Mapping[str, TensorStatistics]
) -> dict[str, TensorStatistics]:
    shifted = {
        name: tensor.centred(offsets)
        for name, offsets in recipe.centres.items()
        if (tensor := statistics.get(recipe.origins[name])) and tensor.channels
    }
    return {**statistics, **shifted}


def _noise(choice: Choice, wide_activations: bool) -> Noise:
    format = choice.format
    if format.blocked:
        return Noise(0, 2 ** (format.bits - 1), choice.block)
    rounds_input = format.ranges and not wide_activations
    return Noise(format.input_steps if rounds_input else 0, _LEVELS[choice.limit], None)
