"""Round each layer's weight when it is first asked for, and remember the result."""

from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.calibration.samples import Samples
from quantcli.config import Algorithm
from quantcli.graph.flow import activation_of
from quantcli.graph.layers import Layer
from quantcli.numerics.affine import Affine
from quantcli.numerics.blocks import GGML
from quantcli.numerics.grid import Grid
from quantcli.planning.plan import BLOCK_PRECISIONS, Choice
from quantcli.rounding.adaround import Reconstruction, refine
from quantcli.rounding.bias import bias_shift
from quantcli.rounding.formats import fit_grid
from quantcli.rounding.gptq import Feedback, feedback, is_affordable, round_with_feedback
from quantcli.rounding.rounded import Rounded

_ROWS_FOR_MEANS = 2048


@dataclass(frozen=True, eq=False)
class Rounder:
    """Copies made with `dataclasses.replace` share what has been computed."""

    samples: Samples | None = None
    shared: Collection[
        ir.Value
    ] = ()  # weights that serve several layers, and so suit no one's inputs
    seed: int = 0
    algorithms: frozenset[Algorithm] = frozenset()
    _weights: dict[Hashable, Rounded] = field(default_factory=dict)
    _shifts: dict[Hashable, Array] = field(default_factory=dict)
    _feedback: dict[object, Feedback] = field(default_factory=dict)  # only the latest

    @property
    def corrects_bias(self) -> bool:
        return "bias-correction" in self.algorithms

    def using(self, algorithm: Algorithm) -> "Rounder":
        return replace(self, algorithms=self.algorithms | {algorithm})

    def weight(self, layer: Layer, choice: Choice, affine: Affine | None) -> Rounded:
        """`affine` quantizes the layer's input, if anything does."""
        tuned = (
            self._has_rows(layer)
            and layer.weight not in self.shared
            and choice.precision not in GGML
        )
        blocks = choice.precision in BLOCK_PRECISIONS
        form = (choice.precision, choice.block) if blocks else (choice.limit, choice.per_channel)
        algorithms = [tuned and name in self.algorithms for name in ("gptq", "adaround")]
        key = (layer.weight, layer.axis, layer.groups, form, *algorithms)
        if key not in self._weights:
            pieces = self._round(layer, choice, affine, *algorithms)
            self._weights[key] = Rounded.from_pieces(pieces, (layer.outputs, layer.fan_in))
        return self._weights[key]

    def bias(self, layer: Layer, rounded: Rounded, affine: Affine | None) -> Array | None:
        bias = layer.bias()
        if not (self.corrects_bias and layer.takes_bias and self._has_rows(layer)):
            return bias
        key = (layer.key, rounded, affine)
        if key not in self._shifts:
            rows = self._rows(layer, _ROWS_FOR_MEANS)
            seen = affine.round_trip(rows) if affine else rows
            self._shifts[key] = bias_shift(rows, seen, layer.matrix(), rounded.values())
        return self._shifts[key] if bias is None else bias + self._shifts[key]

    def _round(
        self, layer: Layer, choice: Choice, affine: Affine | None, gptq: bool, adaround: bool
    ) -> Iterator[tuple[Array, Grid]]:
        inputs = (
            self._feedback_of(layer) if gptq and is_affordable(layer.groups, layer.fan_in) else None
        )
        for channels, weight in layer.matrix_pieces():
            if choice.precision in GGML:
                yield GGML[choice.precision](weight)
                continue
            grid = fit_grid(weight, choice, layer.reach, inputs.power if inputs else None)
            if inputs:
                integers, positions = round_with_feedback(weight, grid, inputs)
            else:
                integers = grid.nearest(weight)
            if adaround:
                positions = positions if inputs else grid.position(weight)
                problem = self._reconstruction(layer, channels, weight, affine)
                integers = refine(integers, positions, grid, problem, self.seed)
            yield integers, grid

    def _feedback_of(self, layer: Layer) -> Feedback:
        assert self.samples is not None
        source = self.samples.source(layer)
        if source not in self._feedback:
            self._feedback.clear()
            self._feedback[source] = feedback(self._rows(layer))
        return self._feedback[source]

    def _reconstruction(
        self, layer: Layer, channels: slice, weight: Array, affine: Affine | None
    ) -> Reconstruction:
        rows, activation, bias = self._rows(layer), activation_of(layer), layer.bias()
        bias = np.zeros(layer.outputs, np.float32) if bias is None else bias
        bias = bias.reshape(layer.groups, 1, -1)[..., channels]
        wanted = activation.forward(rows @ weight + bias)
        return Reconstruction(affine.round_trip(rows) if affine else rows, wanted, bias, activation)

    def _has_rows(self, layer: Layer) -> bool:
        return self.samples is not None and self.samples.source(layer) is not None

    def _rows(self, layer: Layer, most: int | None = None) -> Array:
        assert self.samples is not None
        return self.samples.rows(layer, most)
