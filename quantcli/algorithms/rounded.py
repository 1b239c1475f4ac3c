"""A weight once it is rounded."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.graph.storage import FileTensor, spill, stored
from quantcli.numerics.blocks import fits_half
from quantcli.numerics.grid import Grid


class Rounded:
    """A weight's integers and their grid. Both are on disk, unless they are small."""

    def __init__(self, rows: ir.TensorProtocol, grid: Grid) -> None:
        self.rows = rows  # [outputs, K]: int8, or uint8 on a grid with zero points
        self._arrays = [_compact(grid.scale), _compact(grid.zero)]
        self._limits = grid.block, grid.low, grid.high, grid.paired

    @property
    def grid(self) -> Grid:
        scale, zero = (tensor.numpy().astype(np.float32) for tensor in self._arrays)
        return Grid(scale, zero, *self._limits)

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

    def integers(self, channels: slice = slice(None)) -> Array:
        """As [groups, K, N]."""
        groups, _, outputs = self._arrays[0].shape.numpy()
        rows = self.rows.mapped() if isinstance(self.rows, FileTensor) else self.rows.numpy()
        return np.array(rows.reshape(groups, outputs, -1)[:, channels]).transpose(0, 2, 1)

    def values(self, channels: slice = slice(None)) -> Array:
        grid = self.grid
        grid = replace(grid, scale=grid.scale[..., channels], zero=grid.zero[..., channels])
        return grid.values(self.integers(channels).astype(np.float32))

    def widened(self, least: Array) -> "Rounded":
        """With no channel's scale below `least`, which a large int32 bias needs."""
        grid = self.grid
        factor = least.reshape(grid.scale.shape) / grid.scale
        if (factor <= 1).all():
            return self
        # At least 2, so that rounding again cannot take a pair past its limit.
        factor = np.where(factor > 1, np.maximum(factor, 2), 1)
        grid = replace(grid, scale=(grid.scale * factor).astype(np.float32))
        outputs, inputs = self.rows.shape.numpy()
        return Rounded.from_pieces([(np.rint(self.integers() / factor), grid)], (outputs, inputs))


def _compact(values: Array) -> ir.TensorProtocol:
    return stored(values.astype(np.float16) if fits_half(values) else values)
