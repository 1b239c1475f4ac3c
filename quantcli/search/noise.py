"""The error that a layer makes in its own result, in any format, worked out from sampled rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.graph.edit import name_of
from quantcli.graph.flow import activated, integer_results, lower_bound
from quantcli.graph.layers import Layer
from quantcli.numerics.affine import asymmetric
from quantcli.numerics.formats import FP16
from quantcli.numerics.rows import RowGrid
from quantcli.planning.plan import Choice, Plan
from quantcli.search.recipe import Recipe

# This many of a layer's sampled rows and output channels give its noise to within a few percent.
_ROWS = 384
_OUTPUTS = 96
_A_BIT = 1 / 4  # of the noise is left by one more bit, which halves the step
_HALF_PRECISION = 4e-8  # of the signal: float16 keeps 11 bits of each weight
_BIT_OF_HEADROOM = 0.6  # of the noise is left once weights may reach 127, and not about 100
_TINY = 1e-30  # a layer that rounds exactly on its rows may still be shown to lose by a probe


@dataclass(frozen=True)
class LocalNoise:
    """Each part is noise over the power of the layer's result."""

    choice: Choice
    weight: float
    dynamic: float = 0  # of the input, in a range for each batch
    per_token: float = 0
    # Of the input in its calibrated range, and of a convolution's results.
    maps: Mapping[ir.Value, float] = field(default_factory=dict)

    @property
    def total(self) -> float:
        return self.at(self.choice)

    def at(self, choice: Choice) -> float:
        format = choice.format
        if format.is_float:
            return _HALF_PRECISION if format is FP16 else 0
        weight = max(self.weight, _TINY) * _A_BIT ** (format.bits - self.choice.format.bits)
        if choice.limit != self.choice.limit:
            weight *= _BIT_OF_HEADROOM
        if format.static:
            return weight + sum(self.maps.values())
        if format.per_token:
            return weight + self.per_token
        return weight + self.dynamic if format.ranges else weight


def local_noise(recipe: Recipe, layer: Layer) -> LocalNoise:
    samples = recipe.rounder.samples
    choice = recipe.plan.layers[layer.key]
    if not (choice.format.integer and samples and samples.source(layer)):
        return LocalNoise(choice, _A_BIT**choice.format.bits)
    affine = recipe.plan.input_affine(layer)
    rows = samples.rows(layer, _ROWS)
    channels, weight = layer.thinned(_OUTPUTS)
    rounded = recipe.rounder.weight(layer, choice, affine).values(channels)
    signal = _power(rows, weight) or math.inf
    of_weight = _power(rows, weight - rounded) / signal
    if not choice.format.ranges:
        return LocalNoise(choice, of_weight)

    def of_input(seen: Array) -> float:
        return _power(seen - rows, weight) / signal

    maps = {value: power / signal for value, power in _result_noises(layer, recipe.plan).items()}
    if affine and layer.input:
        maps[layer.input] = of_input(affine.round_trip(rows))
    if layer.convolves:  # it has no kernel with ranges found at run time
        return LocalNoise(choice, of_weight, maps=maps)
    each_batch = asymmetric((float(rows.min()), float(rows.max())))
    return LocalNoise(
        choice,
        of_weight,
        dynamic=of_input(each_batch.round_trip(rows)),
        per_token=of_input(RowGrid(lower_bound(layer.input)).round_trip(rows)),
        maps=maps,
    )


def _result_noises(layer: Layer, plan: Plan) -> dict[ir.Value, float]:
    """A convolution writes integers. Rounding to a step leaves a twelfth of its square."""
    if not layer.convolves:
        return {}
    results = [*integer_results(layer.node), *activated(layer, plan.integer_nodes)]
    scales = {value: plan.scales.get(name_of(value)) for value in results}
    return {value: scale.affine.scale**2 / 12 for value, scale in scales.items() if scale}


def _power(rows: Array, weight: Array) -> float:
    return float(np.square(rows @ weight, dtype=np.float64).mean())
