"""Round the weights that share a Hessian, a piece at a time. A job can go to another machine."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from quantcli.algorithms.gptq import HessianFactor, factor_hessian, gptq_round
from quantcli.algorithms.rounded import Rounded
from quantcli.arrays import Array
from quantcli.calibration.hessians import Hessian
from quantcli.deadline import check_deadline
from quantcli.graph.layers import Layer
from quantcli.numerics.formats import Scheme
from quantcli.numerics.grid import Grid


class Piece(NamedTuple):
    """A run of a weight's output channels, once rounded."""

    channels: slice
    weight: Array
    grid: Grid
    integers: Array
    positions: Array  # on the grid, that the integers were rounded from


Refine: TypeAlias = Callable[[Piece], Array]


class WeightToRound:
    def __init__(self, layer: Layer, scheme: Scheme, refine: Refine | None) -> None:
        self._pieces: Iterable[tuple[slice, Array]] = layer.matrix_pieces()
        self._shape = layer.outputs, layer.fan_in
        self._absmax = layer.absmax
        self._scheme = scheme
        self._refine = refine

    def __getstate__(self) -> dict[str, Any]:
        """Here the pieces are read as they are needed. Another machine must be sent them."""
        self._pieces = list(self._pieces)
        return vars(self)

    def round(self, hessian: HessianFactor | None) -> Rounded:
        return Rounded.from_pieces(self._rounded_pieces(hessian), self._shape)

    def _rounded_pieces(self, hessian: HessianFactor | None) -> Iterator[tuple[Array, Grid]]:
        scheme = self._scheme
        for channels, weight in self._pieces:
            check_deadline()
            if hessian:
                grid = scheme.fit(weight, self._absmax, hessian.power)
                integers, positions = gptq_round(weight, grid, hessian)
            else:
                integers, grid = scheme.format.nearest(weight, scheme, self._absmax)
            if self._refine:
                positions = positions if hessian else grid.position(weight)
                integers = self._refine(Piece(channels, weight, grid, integers, positions))
            yield integers, grid


@dataclass(frozen=True)
class RoundingJob:
    weights: Sequence[WeightToRound]
    hessian: Hessian | None = None  # with none, they are rounded to nearest

    def run(self) -> list[Rounded]:
        factor = factor_hessian(self.hessian) if self.hessian else None
        return [weight.round(factor) for weight in self.weights]
