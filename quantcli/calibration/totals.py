"""One tensor's statistics while they are still growing."""

import math
import mmap
from array import array

import numpy as np

from quantcli.calibration import compiled
from quantcli.calibration.statistics import Channels, TensorStatistics
from quantcli.calibration.summary import Summary
from quantcli.numerics.histogram import BINS, Histogram


class Totals:
    def __init__(self) -> None:
        self._extremes = array("d")  # number, low and high for each batch, with no Python objects
        self._count = self._non_finite = 0
        self._channels: Channels | None = None
        # A tensor fills few of its bins, and only the pages of a mapping that get written take
        # memory. With np.zeros that would be up to the allocator.
        self._bins = np.frombuffer(mmap.mmap(-1, 8 * BINS, access=mmap.ACCESS_COPY), np.int64)

    def add(self, number: int, summary: Summary) -> None:
        extremes = self._extremes
        if not extremes or extremes[-3] != number:  # a loop's tensor comes many times a batch
            extremes.extend((number, math.inf, -math.inf))
        extremes[-2], extremes[-1] = min(extremes[-2], summary.low), max(extremes[-1], summary.high)
        if compiled.kernels:
            compiled.kernels.count(self._bins, summary.keys, summary.stride)
        else:
            np.add.at(self._bins, summary.keys.astype(np.intp), summary.stride)
        if summary.non_finite_keys.size:
            np.add.at(self._bins, summary.non_finite_keys, 1)
        self._add_counts(summary.finite, summary.non_finite_keys.size, summary.channels)

    def absorb(self, tensor: TensorStatistics) -> None:
        self._extremes.extend(tensor.extremes.ravel().tolist())
        self._bins[tensor.histogram.keys] += tensor.histogram.counts
        self._add_counts(tensor.count, tensor.non_finite, tensor.channels)

    def _add_counts(self, count: int, non_finite: int, channels: Channels | None) -> None:
        if count and self._count:
            self._channels = self._channels and self._channels.merged(channels)
        elif count:
            self._channels = channels and channels.widened()
        self._count += count
        self._non_finite += non_finite

    def result(self) -> TensorStatistics:
        rows = np.array(self._extremes).reshape(-1, 3)
        rows = rows[rows[:, 0].argsort(kind="stable")]
        histogram = Histogram.from_dense(self._bins)
        return TensorStatistics(rows, self._count, self._non_finite, histogram, self._channels)
