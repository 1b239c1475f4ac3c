"""A weight as integers on a grid. The integers lie on disk, a row for each output channel."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.graph.storage import spill
from quantcli.numerics.grid import Grid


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

    def values(self) -> Array:
        return self.grid.values(self.integers().astype(np.float32))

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
