"""A histogram keyed by the top 16 bits of a float32.

It needs no range up front, never rebins and merges by addition. Each bin is under 1% wide.
"""

from dataclasses import dataclass

import numpy as np

from quantcli.arrays import Array

BINS = 1 << 16


def bin_keys(values: Array) -> Array:
    return values.astype(np.float32, copy=False).view(np.uint32) >> 16


@dataclass(frozen=True, eq=False)
class Histogram:
    """The occupied bins alone, in the order of their keys."""

    keys: Array  # uint16
    counts: Array  # int64

    @classmethod
    def from_dense(cls, counts: Array) -> "Histogram":
        keys = np.flatnonzero(counts)
        return cls(keys.astype(np.uint16), counts[keys])

    def dense(self) -> Array:
        counts = np.zeros(BINS, np.int64)
        counts[self.keys] = self.counts
        return counts

    def __add__(self, other: "Histogram") -> "Histogram":
        return Histogram.from_dense(self.dense() + other.dense())

    def points(self) -> tuple[Array, Array]:
        """The finite bins' centres in rising order, and their counts."""
        finite = (self.keys & 0x7F80) != 0x7F80
        keys = self.keys[finite].astype(np.uint32)
        centres = (keys << 16 | 0x8000).view(np.float32).astype(np.float64)
        centres[(keys & 0x7FFF) == 0] = 0
        order = np.argsort(centres, kind="stable")
        return centres[order], self.counts[finite][order].astype(np.float64)
