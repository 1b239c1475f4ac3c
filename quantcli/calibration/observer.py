"""The monitor callback that gathers statistics."""

import enum
import math
import mmap
from array import array
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from quantcli.arrays import Array, Batch
from quantcli.calibration import compiled
from quantcli.calibration.statistics import Channels, TensorStatistics, merge_tables
from quantcli.calibration.summary import Summary, summarize
from quantcli.graph.signature import Padding, Signature
from quantcli.numerics.histogram import BINS, Histogram


class State(enum.Enum):
    INITIALIZED = "initialized"
    CALIBRATING = "calibrating"
    FROZEN = "frozen"
    QUANTIZED = "quantized"  # its statistics have been handed on, to make scales from


class Observer:
    """`axes` names the tensors that get statistics for each channel too."""

    def __init__(self, axes: Mapping[str, int], signature: Signature | None = None) -> None:
        self.state = State.INITIALIZED
        self.axes = axes
        self.signature = signature or Signature()
        self._totals: defaultdict[str, _Totals] = defaultdict(_Totals)
        self._frozen: dict[str, TensorStatistics] = {}
        self._number = 0
        self._padding = Padding()

    def begin(self, number: int, batch: Batch) -> None:
        """Announce the batch whose tensors come next."""
        self._start_calibrating("take a batch")
        self._number = number
        self._padding = self.signature.padding(batch)

    def __call__(self, name: str, array: Array) -> None:
        self._require("take values", State.CALIBRATING)
        if summary := summarize(array, self.axes.get(name), self._padding.real(name)):
            self.add(self._number, name, summary)

    def add(self, number: int, name: str, summary: Summary) -> None:
        """Take an array of batch `number` that another thread has summarized."""
        self._start_calibrating("take values")
        self._totals[name].add(number, summary)

    def absorb(self, tensors: Mapping[str, TensorStatistics]) -> None:
        """Take what an observer saw of other batches: in a stopped run, or on another machine."""
        self._start_calibrating("take statistics")
        for name, tensor in tensors.items():
            self._totals[name].absorb(tensor)

    def snapshot(self) -> dict[str, TensorStatistics]:
        """What has been seen so far, for another observer to absorb."""
        self._require("give a snapshot", State.INITIALIZED, State.CALIBRATING)
        return {name: totals.result() for name, totals in self._totals.items()}

    def freeze(self) -> None:
        self._require("freeze", State.INITIALIZED, State.CALIBRATING)
        self._frozen = self.snapshot()
        self.state = State.FROZEN
        self._totals.clear()

    def statistics(self) -> dict[str, TensorStatistics]:
        """A tensor that was never seen has no entry."""
        self._require("give statistics", State.FROZEN, State.QUANTIZED)
        self.state = State.QUANTIZED
        return dict(self._frozen)

    def _start_calibrating(self, action: str) -> None:
        self._require(action, State.INITIALIZED, State.CALIBRATING)
        self.state = State.CALIBRATING

    def _require(self, action: str, *states: State) -> None:
        if self.state not in states:
            raise RuntimeError(f"An observer that is {self.state.value} cannot {action}.")


class _Totals:
    """One tensor's statistics while they are still growing."""

    def __init__(self) -> None:
        self._extremes = array("d")  # number, low and high for each batch, with no Python objects
        self._count = self._non_finite = self._count_a_channel = 0
        # As Summary's, but in float64, where sums over many batches keep their digits.
        self._table: Array | None = None
        # A tensor fills few of its bins, and only the pages of a mapping that get written take
        # memory. With np.zeros that would be up to the allocator.
        self._bins = np.frombuffer(mmap.mmap(-1, 8 * BINS, access=mmap.ACCESS_COPY), np.int64)

    def add(self, number: int, summary: Summary) -> None:
        extremes = self._extremes
        if not extremes or extremes[-3] != number:  # a loop's tensor comes many times a batch
            extremes.extend((number, math.inf, -math.inf))
        extremes[-2] = min(extremes[-2], summary.low)
        extremes[-1] = max(extremes[-1], summary.high)
        if compiled.kernels:
            compiled.kernels.count(self._bins, summary.keys, summary.stride)
        else:
            np.add.at(self._bins, summary.keys.astype(np.intp), summary.stride)
        if non_finite := summary.non_finite_keys.size:
            np.add.at(self._bins, summary.non_finite_keys, 1)
        table = summary.table
        count_a_channel = 0 if table is None else (summary.finite + non_finite) // table.shape[1]
        self._add_counts(summary.finite, non_finite, table, count_a_channel)

    def absorb(self, tensor: TensorStatistics) -> None:
        self._extremes.extend(tensor.extremes.ravel().tolist())
        self._bins[tensor.histogram.keys] += tensor.histogram.counts
        channels = tensor.channels
        table, count_a_channel = (channels.table(), channels.count) if channels else (None, 0)
        self._add_counts(tensor.count, tensor.non_finite, table, count_a_channel)

    def _add_counts(
        self, count: int, non_finite: int, table: Array | None, count_a_channel: int
    ) -> None:
        if count:
            self._count_a_channel += count_a_channel
            if not self._count:
                self._table = None if table is None else table.astype(np.float64)
            elif self._table is None or table is None or table.shape != self._table.shape:
                self._table = None  # an axis whose length changes holds no channels
            elif compiled.kernels and table.dtype == np.float32:
                compiled.kernels.merge(self._table, table)
            else:
                merge_tables(self._table, table)
        self._count += count
        self._non_finite += non_finite

    def result(self) -> TensorStatistics:
        rows = np.array(self._extremes).reshape(-1, 3)
        rows = rows[rows[:, 0].argsort(kind="stable")]
        histogram = Histogram.from_dense(self._bins)
        channels = None
        if self._table is not None:
            channels = Channels.from_table(self._table.copy(), self._count_a_channel)
        return TensorStatistics(rows, self._count, self._non_finite, histogram, channels)
