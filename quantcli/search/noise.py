"""The error that a layer makes in its own result, in any format, worked out from sampled rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.graph.edit import name_of
from quantcli.graph.flow import activated, integer_results, lower_bound
from quantcli.graph.layers import Layer
from quantcli.numerics.affine import asymmetric
from quantcli.numerics.formats import FP16
from quantcli.numerics.rows import RowGrid
from quantcli.planning.plan import Choice
from quantcli.search.recipe import Recipe

_ROWS, _OUTPUTS = 384, 96  # of a layer's sampled inputs and of its channels, which stand for all
_FOUR_MORE_BITS = 1 / 256  # of the noise
_HALF_PRECISION = 4e-8  # of the signal: float16 keeps 11 bits of each weight
_BIT_OF_HEADROOM = 0.6  # of the noise, once a kernel's limit on the weights is lifted


@dataclass(frozen=True)
class LocalNoise:
    """Each part is noise over the power of the layer's result."""

    choice: Choice
    weight: float
    static: float = 0  # of the input in its calibrated range, and of a convolution's result
    dynamic: float = 0  # of the input, in a range for each batch
    per_token: float = 0
    maps: Mapping[ir.Value, float] = field(default_factory=dict)  # the parts of `static`

    def at(self, choice: Choice) -> float:
        format, weight = choice.format, self.weight
        if format.is_float:
            return _HALF_PRECISION if format is FP16 else 0
        weight *= _FOUR_MORE_BITS ** ((format.bits - self.choice.format.bits) / 4)
        weight *= _BIT_OF_HEADROOM if choice.limit != self.choice.limit else 1
        if not format.ranges:
            return weight
        return weight + (
            self.static if format.static else self.per_token if format.per_token else self.dynamic
        )


def local_noise(recipe: Recipe, layer: Layer) -> LocalNoise:
    plan, samples = recipe.plan, recipe.rounder.samples
    choice = plan.layers[layer.key]
    if not (choice.format.integer and samples and samples.source(layer)):
        return LocalNoise(choice, 4.0**-choice.format.bits)
    scale = plan.scales.get(name_of(layer.input or layer.node)) if choice.format.static else None
    affine = scale.affine if scale else None
    channels, weight = layer.thinned(_OUTPUTS)
    rows = samples.rows(layer, _ROWS)
    rounded = recipe.rounder.weight(layer, choice, affine).values(channels)

    def power(inputs: Array, weights: Array) -> float:
        return float(np.square(inputs @ weights, dtype=np.float64).mean())

    signal = power(rows, weight) or math.inf
    noise = LocalNoise(choice, power(rows, weight - rounded) / signal)
    if not choice.format.ranges:
        return noise
    each_batch = asymmetric((float(rows.min()), float(rows.max())))
    seen = (affine or each_batch).round_trip(rows), each_batch.round_trip(rows)
    static, dynamic, per_token = (
        power(inputs - rows, weight) / signal
        for inputs in (*seen, RowGrid(lower_bound(layer.input)).round_trip(rows))
    )
    results = [*integer_results(layer.node), *activated(layer, plan.integer_nodes)]
    maps = {layer.input: static} if layer.input else {}
    for value in results if layer.convolves else ():
        if result := plan.scales.get(name_of(value)):
            maps[value] = result.affine.scale**2 / 12 / signal
    return replace(
        noise, static=sum(maps.values()), dynamic=dynamic, per_token=per_token, maps=maps
    )
