"""The Hessian X^T X of a layer's inputs, as a sum that takes rows, or other sums, as they come."""

import math

import numpy as np

from quantcli.arrays import Array
from quantcli.runtimes.blas import lower_gram

_MOST_VALUES = 1 << 28  # a gigabyte, which factoring holds twice
_ROWS_AT_ONCE = 2048  # with fewer, the time would go to adding up the products
_TILE = 256  # a square of this side is transposed inside the cache


def is_affordable(groups: int, inputs: int) -> bool:
    return groups * inputs**2 <= _MOST_VALUES


def finite_rows(rows: Array) -> Array:
    rows = np.ascontiguousarray(rows, np.float32)
    return rows if np.isfinite(rows).all() else rows[np.isfinite(rows).all(1)]


class Hessian:
    """It is kept in units of a power of two, so that no square overflows or vanishes."""

    def __init__(self, rows: Array | None = None) -> None:
        self.count = 0  # of rows
        self._upper: Array | None = None  # [groups, K, K]: the upper triangle
        self._exponent = 0  # the rows were divided by 2 to this power
        self._waiting: list[Array] = []
        if rows is not None:
            self.add(rows)

    def add(self, rows: Array) -> None:
        """Finite float32 rows, as [groups, rows, K]."""
        self.count += rows.shape[1]
        self._waiting.append(rows)
        if sum(waiting.shape[1] for waiting in self._waiting) >= _ROWS_AT_ONCE:
            self.settle()

    def settle(self) -> None:
        """Multiply out the rows that are still waiting."""
        if not any(rows.size for rows in self._waiting):
            return
        rows = np.concatenate(self._waiting, 1)
        self._waiting = []
        peak = max(float(rows.max()), -float(rows.min()), float(np.finfo(np.float32).tiny))
        exponent = math.frexp(peak)[1]
        rows *= np.float32(2.0**-exponent)
        if len(rows) == 1:  # it may be large, so BLAS fills just one triangle
            self._accumulate(lower_gram(rows[0]).T[None], exponent)
        else:
            self._accumulate(np.triu(rows.transpose(0, 2, 1) @ rows), exponent)

    def merge(self, other: "Hessian") -> None:
        """`other` is used up."""
        other.settle()
        self.count += other.count
        if other._upper is not None:
            self._accumulate(other._upper, other._exponent)

    def take_mean(self) -> Array:
        """The mean over the rows, up to a factor, as [groups, K, K]. It uses the sum up."""
        self.settle()
        matrix = self._upper
        assert matrix is not None
        self._upper = None
        matrix /= np.float32(self.count)
        for start in range(0, matrix.shape[1], _TILE):
            tile = slice(start, start + _TILE)
            matrix[:, tile, tile] += np.triu(matrix[:, tile, tile], 1).transpose(0, 2, 1)
            for earlier in range(0, start, _TILE):
                left = slice(earlier, earlier + _TILE)
                matrix[:, tile, left] = matrix[:, left, tile].transpose(0, 2, 1)
        return matrix

    def rescale(self, divisor: Array) -> None:
        """As if the rows had been divided by it, which is [groups, K]."""
        self.settle()
        if self._upper is not None:
            factor = (divisor.min() / divisor).astype(np.float32)
            self._upper *= factor[:, :, None]
            self._upper *= factor[:, None, :]

    def _accumulate(self, upper: Array, exponent: int) -> None:
        if self._upper is None:
            self._upper = upper
            self._exponent = exponent
            return
        if exponent > self._exponent:
            self._upper *= np.float32(4.0 ** (self._exponent - exponent))
            self._exponent = exponent
        elif exponent < self._exponent:
            upper *= np.float32(4.0 ** (exponent - self._exponent))
        self._upper += upper
