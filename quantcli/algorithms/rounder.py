"""Round a layer's weight, once for each way that is asked for, and keep its integers on disk."""

import zlib
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Protocol

import numpy as np
import onnx_ir as ir

from quantcli.algorithms.adaround import Reconstruction, refine
from quantcli.algorithms.bias_correction import bias_shift
from quantcli.algorithms.gptq import HessianFactor, factor_hessian, gptq_round, is_affordable
from quantcli.arrays import Array
from quantcli.calibration.samples import Samples
from quantcli.config.quantization import Algorithm
from quantcli.graph.flow import activation_of
from quantcli.graph.layers import Layer
from quantcli.graph.storage import read_rows, spill
from quantcli.numerics.affine import Affine
from quantcli.numerics.formats import Scheme
from quantcli.numerics.grid import Grid
from quantcli.runtimes.blas import matmul

_ROWS_FOR_MEANS = 2048


@dataclass(frozen=True, eq=False)
class Rounded:
    rows: ir.TensorProtocol  # [outputs, K]: int8, or uint8 on a grid with zero points
    grid: Grid

    @classmethod
    def from_pieces(cls, pieces: Iterable[tuple[Array, Grid]], shape: tuple[int, int]) -> "Rounded":
        """Join [groups, K, n] pieces along the output channels."""
        rest = iter(pieces)
        first = next(rest)
        dtype = ir.DataType.INT8 if first[1].low < 0 else ir.DataType.UINT8
        grids: list[Grid] = []

        def buffers() -> Iterator[object]:
            for integers, grid in chain([first], rest):
                grids.append(grid)
                yield np.ascontiguousarray(integers.astype(dtype.numpy()).transpose(0, 2, 1)).data

        rows = spill(buffers(), dtype, shape)
        scale = np.concatenate([grid.scale for grid in grids], 2)
        zero = np.concatenate([grid.zero for grid in grids], 2)
        return cls(rows, replace(grids[0], scale=scale, zero=zero))

    def integers(self) -> Array:
        """As [groups, K, N]."""
        groups, _, outputs = self.grid.scale.shape
        return self.rows.numpy().reshape(groups, outputs, -1).transpose(0, 2, 1)

    def values(self, channels: slice = slice(None)) -> Array:
        grid = self.grid
        grid = replace(grid, scale=grid.scale[..., channels], zero=grid.zero[..., channels])
        return grid.values(self.integers()[..., channels].astype(np.float32))

    def widened(self, least: Array) -> "Rounded":
        """With no channel's scale below `least`, which a large int32 bias needs."""
        factor = least.reshape(self.grid.scale.shape) / self.grid.scale
        if (factor <= 1).all():
            return self
        # At least 2, so that rounding again cannot take a pair past its limit.
        factor = np.where(factor > 1, np.maximum(factor, 2), 1)
        grid = replace(self.grid, scale=(self.grid.scale * factor).astype(np.float32))
        shape = self.rows.shape.numpy()
        return Rounded.from_pieces(
            [(np.rint(self.integers() / factor), grid)], (shape[0], shape[1])
        )


@dataclass(frozen=True)
class RoundedLayer:
    """What rounding hands on to emission."""

    weight: Rounded
    bias: Array | None
    bias_is_corrected: bool


class WeightStore(Protocol):
    """Keeps the weights that took long to round, for a later run."""

    def rounded(self, key: str, compute: Callable[[], Rounded]) -> Rounded: ...


@dataclass(frozen=True, eq=False)
class Rounder:
    """Copies made with `dataclasses.replace` share what has been computed."""

    samples: Samples | None = None
    shared: Collection[ir.Value] = ()  # weights of several layers, which suit no one's inputs
    seed: int = 0
    algorithms: frozenset[Algorithm] = frozenset()
    store: WeightStore | None = None
    _weights: dict[Hashable, Rounded] = field(default_factory=dict)
    _shifts: dict[Hashable, Array] = field(default_factory=dict)
    _hessians: dict[object, HessianFactor] = field(default_factory=dict)  # only the latest

    @property
    def corrects_bias(self) -> bool:
        return "bias-correction" in self.algorithms

    def using(self, algorithm: Algorithm) -> "Rounder":
        return replace(self, algorithms=self.algorithms | {algorithm})

    def layer(self, layer: Layer, scheme: Scheme, affine: Affine | None) -> RoundedLayer:
        weight = self.weight(layer, scheme, affine)
        return RoundedLayer(weight, self.bias(layer, weight, affine), self.corrects_bias)

    def weight(self, layer: Layer, scheme: Scheme, affine: Affine | None) -> Rounded:
        """`affine` quantizes the layer's input, if anything does."""
        format = scheme.format
        tuned = format.tunable and self._has_rows(layer) and layer.weight not in self.shared
        form = (format, scheme.block) if format.blocked else (scheme.limit, scheme.per_channel)
        algorithms = [tuned and name in self.algorithms for name in ("gptq", "adaround")]
        key = (layer.weight, layer.axis, layer.groups, form, *algorithms)

        def compute() -> Rounded:
            pieces = self._round(layer, scheme, affine, *algorithms)
            return Rounded.from_pieces(pieces, (layer.outputs, layer.fan_in))

        if key not in self._weights and self.store and any(algorithms):
            # Equalization can give different values the same name, so some of them are in the key.
            content = zlib.crc32(read_rows(layer.tensor, 0, 1).tobytes()), layer.absmax
            stored = layer.key, content, format.name, scheme.limit, scheme.block, algorithms
            self._weights[key] = self.store.rounded(ascii(stored), compute)
        elif key not in self._weights:
            self._weights[key] = compute()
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
        self, layer: Layer, scheme: Scheme, affine: Affine | None, gptq: bool, adaround: bool
    ) -> Iterator[tuple[Array, Grid]]:
        hessian = (
            self._hessian_of(layer) if gptq and is_affordable(layer.groups, layer.fan_in) else None
        )
        for channels, weight in layer.matrix_pieces():
            if not (hessian or adaround):
                yield scheme.format.nearest(weight, scheme, layer.absmax)
                continue
            grid = scheme.fit(weight, layer.absmax, hessian.power if hessian else None)
            if hessian:
                integers, positions = gptq_round(weight, grid, hessian)
            else:
                integers = grid.nearest(weight)
            if adaround:
                positions = positions if hessian else grid.position(weight)
                problem = self._reconstruction(layer, channels, weight, affine)
                integers = refine(integers, positions, grid, problem, self.seed)
            yield integers, grid

    def _hessian_of(self, layer: Layer) -> HessianFactor:
        assert self.samples is not None
        source = self.samples.source(layer)
        if source not in self._hessians:
            self._hessians.clear()
            self._hessians[source] = factor_hessian(self._rows(layer))
        return self._hessians[source]

    def _reconstruction(
        self, layer: Layer, channels: slice, weight: Array, affine: Affine | None
    ) -> Reconstruction:
        rows, activation, bias = self._rows(layer), activation_of(layer), layer.bias()
        bias = np.zeros(layer.outputs, np.float32) if bias is None else bias
        bias = bias.reshape(layer.groups, 1, -1)[..., channels]
        wanted = activation.forward(matmul(rows, weight) + bias)
        return Reconstruction(affine.round_trip(rows) if affine else rows, wanted, bias, activation)

    def _has_rows(self, layer: Layer) -> bool:
        return self.samples is not None and self.samples.source(layer) is not None

    def _rows(self, layer: Layer, most: int | None = None) -> Array:
        assert self.samples is not None
        return self.samples.rows(layer, most)
