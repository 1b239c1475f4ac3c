"""What calibration learns of each tensor. It is immutable, and merges by addition."""

import functools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from quantcli.arrays import Array
from quantcli.numerics.affine import Range
from quantcli.numerics.histogram import Histogram

# Exporters mask with -1e4 or below. Real values that large have no such gap beside them.
_MASK_BELOW = -9e3
_MASK_GAP = 30


@dataclass(frozen=True, eq=False)
class Channels:
    """One entry for each channel, over its finite values."""

    low: Array
    high: Array
    total: Array
    squares: Array
    count: int  # values in each

    @property
    def absmax(self) -> Array:
        return np.maximum(np.maximum(self.high, -self.low), 0)

    @property
    def power(self) -> Array:
        return self.squares / self.count

    @classmethod
    def from_table(cls, table: Array, count: int) -> "Channels":
        low, high, total, squares = table
        return cls(low, high, total, squares, count)

    def table(self) -> Array:
        return np.array([self.low, self.high, self.total, self.squares], np.float64)

    def merged(self, other: "Channels | None") -> "Channels | None":
        """None if the number of channels differs: the axis is then no channel axis."""
        if other is None or len(other.low) != len(self.low):
            return None
        table = self.table()
        merge_tables(table, other.table())
        return Channels.from_table(table, self.count + other.count)


def merge_tables(running: Array, table: Array) -> None:
    """Both are [4, channels]: lows, highs, sums, and sums of squares."""
    np.minimum(running[0], table[0], out=running[0])
    np.maximum(running[1], table[1], out=running[1])
    running[2:] += table[2:]


@dataclass(frozen=True, eq=False)
class TensorStatistics:
    extremes: Array  # a row for each batch that held it: number, low, high; sorted
    count: int  # finite values
    non_finite: int
    histogram: Histogram
    channels: Channels | None

    @property
    def batches(self) -> int:
        return len(self.extremes)

    @functools.cached_property
    def low(self) -> float:
        return float(self.extremes[:, 1].min(initial=math.inf))

    @functools.cached_property
    def high(self) -> float:
        return float(self.extremes[:, 2].max(initial=-math.inf))

    @property
    def size(self) -> float:
        """Values in an average batch."""
        return (self.count + self.non_finite) / max(self.batches, 1)

    @functools.cached_property
    def points(self) -> tuple[Array, Array]:
        """Values in rising order and their counts, with both extremes and without masks."""
        values, counts = self.histogram.points()
        values = np.concatenate([[self.low], values.clip(self.low, self.high), [self.high]])
        counts = np.concatenate([[1], counts, [1]])
        real = values > _MASK_BELOW
        if real.any() and not real.all():
            masked = values < -_MASK_GAP * max(np.abs(values[real]).max(), 1)
            if (masked | real).all():
                return values[real], counts[real]
        return values, counts

    @property
    def span(self) -> Range:
        """The extremes, less any mask values."""
        return float(self.points[0][0]), float(self.points[0][-1])

    @property
    def masked(self) -> bool:
        """Whether it holds values so far out that any range would lose either them or the rest."""
        infinities = np.isin(self.histogram.keys, (0x7F80, 0xFF80)).any()
        return bool(infinities) or (self.low <= _MASK_BELOW and self.span[0] > self.low)

    def __add__(self, other: "TensorStatistics") -> "TensorStatistics":
        rows = np.concatenate([self.extremes, other.extremes])
        if self.count and other.count:
            channels = self.channels and self.channels.merged(other.channels)
        else:
            channels = self.channels if self.count else other.channels
        return TensorStatistics(
            rows[np.lexsort(rows.T[::-1])],
            self.count + other.count,
            self.non_finite + other.non_finite,
            self.histogram + other.histogram,
            channels,
        )

    def rescaled(self, divisor: Array) -> "TensorStatistics":
        """With each channel divided."""
        assert self.channels is not None
        old = self.channels
        low = old.low / divisor
        high = old.high / divisor
        squares = old.squares / divisor**2
        return self._with_channels(Channels(low, high, old.total / divisor, squares, old.count))

    def centred(self, centre: Array) -> "TensorStatistics":
        """With a number subtracted from each channel."""
        assert self.channels is not None
        old = self.channels
        total = old.total - old.count * centre.astype(np.float64)
        squares = np.maximum(old.squares - centre * (old.total + total), 0)
        low = old.low - centre
        high = old.high - centre
        return self._with_channels(Channels(low, high, total, squares, old.count))

    def _with_channels(self, channels: Channels) -> "TensorStatistics":
        """The extremes stay exact; the histogram is lost."""
        extremes = self.extremes.copy()
        extremes[:, 1:] = channels.low.min(), channels.high.max()
        nothing = Histogram.from_dense(np.zeros(0, np.int64))
        return TensorStatistics(extremes, self.count, self.non_finite, nothing, channels)


@dataclass(frozen=True, eq=False)
class Statistics:
    """The content of a .qcal file."""

    fingerprint: str  # of the source model
    tensors: Mapping[str, TensorStatistics]
    batches: tuple[tuple[int, str], ...]  # each batch's number and digest, sorted
    random: bool = False  # some batches came from the random filler
    shapes: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    feature_maps: frozenset[str] = frozenset()  # around convolutions, for --method auto

    def __add__(self, other: "Statistics") -> "Statistics":
        tensors = merged(self.tensors, other.tensors)
        shapes = {
            name: dict(Counter(self.shapes.get(name)) + Counter(other.shapes.get(name)))
            for name in {**self.shapes, **other.shapes}
        }
        return Statistics(
            self.fingerprint,
            tensors,
            tuple(sorted(self.batches + other.batches)),
            self.random or other.random,
            shapes,
            self.feature_maps | other.feature_maps,
        )


def merged(*parts: Mapping[str, TensorStatistics]) -> dict[str, TensorStatistics]:
    tensors: dict[str, TensorStatistics] = {}
    for part in parts:
        for name, tensor in part.items():
            tensors[name] = tensors[name] + tensor if name in tensors else tensor
    return tensors
