"""The monitor callback that gathers statistics."""

import enum
import math
from collections.abc import Mapping

import numpy as np

from quantcli.arrays import Array, Batch
from quantcli.calibration.statistics import Channels, TensorStatistics
from quantcli.graph.padding import padding_mask, without_padding
from quantcli.numerics.histogram import BINS, Histogram, bin_keys

# A larger tensor gives the histogram every nth value, each counted n times.
_HISTOGRAM_VALUES = 1 << 14


class State(enum.Enum):
    INITIALIZED = "initialized"
    CALIBRATING = "calibrating"
    FROZEN = "frozen"
    QUANTIZED = "quantized"  # its statistics have been handed on, to make scales from


class Observer:
    """`axes` names the tensors that get statistics for each channel too."""

    def __init__(self, axes: Mapping[str, int]) -> None:
        self.state = State.INITIALIZED
        self._axes = axes
        self._tensors: dict[str, _Running] = {}
        self._frozen: dict[str, TensorStatistics] = {}
        self._number = 0
        self._mask: Array | None = None

    def begin(self, number: int, batch: Batch) -> None:
        """Announce the batch whose tensors come next."""
        self._require("take a batch", State.INITIALIZED, State.CALIBRATING)
        self.state, self._number, self._mask = State.CALIBRATING, number, padding_mask(batch)

    def __call__(self, name: str, array: Array) -> None:
        self._require("take values", State.CALIBRATING)
        if array.dtype.kind != "f":
            return
        array = without_padding(array, self._mask).astype(np.float32, copy=False)
        if array.size:
            if name not in self._tensors:
                self._tensors[name] = _Running(self._axes.get(name))
            self._tensors[name].add(self._number, array)

    def freeze(self) -> None:
        self._require("freeze", State.INITIALIZED, State.CALIBRATING)
        self._frozen = {name: running.result() for name, running in self._tensors.items()}
        self.state, self._tensors = State.FROZEN, {}

    def statistics(self) -> dict[str, TensorStatistics]:
        """A tensor that was never seen has no entry."""
        self._require("give statistics", State.FROZEN, State.QUANTIZED)
        self.state = State.QUANTIZED
        return dict(self._frozen)

    def _require(self, action: str, *states: State) -> None:
        if self.state not in states:
            raise RuntimeError(f"An observer that is {self.state.value} cannot {action}.")


class _Running:
    def __init__(self, axis: int | None) -> None:
        self._axis = axis
        self._extremes: dict[int, tuple[float, float]] = {}
        self._count = self._non_finite = 0
        self._bins = np.zeros(BINS, np.int64)  # only the pages that get written take memory
        self._channels: Channels | None = None

    def add(self, number: int, array: Array) -> None:
        channels = self._add_channels(array)
        if channels is None:
            low, high = float(array.min()), float(array.max())
        else:
            low, high = float(channels.low.min()), float(channels.high.max())
        values = array.reshape(-1)
        if channels is None and not (math.isfinite(low) and math.isfinite(high)):
            finite = np.isfinite(values)
            np.add.at(self._bins, bin_keys(values[~finite]), 1)
            values = values[finite]
            low, high = float(values.min(initial=math.inf)), float(values.max(initial=-math.inf))
        self._count += values.size
        self._non_finite += array.size - values.size
        before = self._extremes.get(number, (low, high))  # a loop's tensor comes many times
        self._extremes[number] = min(before[0], low), max(before[1], high)
        stride = _stride(values.size)
        np.add.at(self._bins, bin_keys(values[stride // 2 :: stride]), stride)

    def _add_channels(self, array: Array) -> Channels | None:
        """The array's own channels, if it has any and they are all finite."""
        if self._axis is None or array.ndim <= max(self._axis, 0):
            self._axis = self._channels = None
            return None
        axis = self._axis % array.ndim
        cube = array.reshape(math.prod(array.shape[:axis]), array.shape[axis], -1)
        channels = _summarize(cube)
        clean = bool(np.isfinite(channels.squares).all())
        if not clean:
            channels = _summarize(np.where(np.isfinite(cube), cube, 0).astype(np.float64))
        self._channels = channels if self._channels is None else self._channels.merged(channels)
        if self._channels is None:
            self._axis = None
        return channels if clean else None

    def result(self) -> TensorStatistics:
        rows = sorted((number, *span) for number, span in self._extremes.items())
        histogram = Histogram.from_dense(self._bins)
        channels = self._channels if self._count else None
        return TensorStatistics(np.array(rows), self._count, self._non_finite, histogram, channels)


def _summarize(cube: Array) -> Channels:
    """`cube` is [before, channels, after]."""
    if cube.shape[2] == 1:
        rows = cube[:, :, 0]
        parts = (
            rows.min(0),
            rows.max(0),
            np.einsum("ic->c", rows),
            np.einsum("ic,ic->c", rows, rows),
        )
    else:
        sums = np.einsum("icj->c", cube), np.einsum("icj,icj->c", cube, cube)
        parts = cube.min(2).min(0), cube.max(2).max(0), *sums
    low, high, total, squares = (part.astype(np.float64) for part in parts)
    return Channels(low, high, total, squares, cube.size // cube.shape[1])


def _stride(size: int) -> int:
    """It shares no factor with the size, so that no channel or column is favoured."""
    stride = max(1, size // _HISTOGRAM_VALUES)
    while math.gcd(stride, max(size, 1)) > 1:
        stride += 1
    return stride
