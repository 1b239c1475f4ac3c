"""A scale for each row of a matrix, as uint8 with one zero point for all rows."""

import math
from dataclasses import dataclass

import numpy as np

from quantcli.arrays import Array

_TINY = 1e-30  # a row of zeros must not divide by zero
_STEPS_BELOW_ZERO = 31  # an eighth, for an activation whose negative values are all small


@dataclass(frozen=True)
class RowGrid:
    """scale = max(peak, least_peak) / steps. A row's peak is its absmax, or else its maximum."""

    least: float = -math.inf  # if it is finite, no value is lower, and the grid is lopsided

    @property
    def symmetric(self) -> bool:
        return self.least == -math.inf

    @property
    def zero_point(self) -> int:
        if self.symmetric:
            return 128
        return _STEPS_BELOW_ZERO if self.least < 0 else 0

    @property
    def steps(self) -> int:
        return 255 - self.zero_point

    @property
    def least_peak(self) -> float:
        """With a smaller one, the steps below zero would not reach `least`."""
        if self.symmetric or not self.zero_point:
            return _TINY
        return -self.least / self.zero_point * self.steps

    def round_trip(self, rows: Array) -> Array:
        peaks = (np.abs(rows) if self.symmetric else rows).max(-1, keepdims=True)
        scales = np.maximum(peaks, np.float32(self.least_peak)) / self.steps
        return np.rint(rows / scales) * scales
