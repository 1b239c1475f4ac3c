"""Reduce one array to what its statistics need. It shares no state, so any thread may do it."""

import functools
import math
from typing import NamedTuple

import numpy as np

from quantcli.arrays import Array
from quantcli.calibration import compiled
from quantcli.calibration.statistics import Channels
from quantcli.graph.padding import without_padding
from quantcli.numerics.histogram import bin_keys

# A larger tensor gives the histogram every nth value, each counted n times.
HISTOGRAM_VALUES = 1 << 14


class Summary(NamedTuple):
    low: float
    high: float
    finite: int
    keys: Array  # uint16: the histogram bins of every `stride`-th finite value
    stride: int
    non_finite_keys: Array  # the bin of every other value
    channels: Channels | None


def summarize(array: Array, axis: int | None, mask: Array | None) -> Summary | None:
    """`axis` holds the channels, and `mask` marks real tokens. None if no floats are left."""
    if array.dtype.kind != "f":
        return None
    # Whatever overflows or is not a number shows in the results, and is dealt with there.
    with np.errstate(all="ignore"):
        array = np.asarray(without_padding(array, mask), np.float32, order="C")
        if not array.size:
            return None
        by_channel = axis is not None and -array.ndim <= axis < array.ndim
        outer = (math.prod(array.shape[:axis]), array.shape[axis or 0]) if by_channel else (1, 1)
        cube = array.reshape(*outer, -1)
        return _in_one_pass(cube, by_channel) or _with_numpy(cube, by_channel)


def _in_one_pass(cube: Array, by_channel: bool) -> Summary | None:
    """None where it is not compiled, or some value needs the care that NumPy's way takes."""
    if compiled.kernels is None:
        return None
    size, (_, width, after), stride = cube.size, cube.shape, _stride(cube.size)
    table = np.empty((4, width), np.float32)
    keys = np.empty(len(range(stride // 2, size, stride)), np.uint16)
    span = compiled.kernels.scan(cube, after, table, stride, keys)
    if span is None:
        return None
    low, high, total, squares = table
    channels = Channels(low, high, total, squares, size // width) if by_channel else None
    return Summary(span[0], span[1], size, keys, stride, keys[:0], channels)


def _with_numpy(cube: Array, by_channel: bool) -> Summary:
    values, channels = cube.reshape(-1), None
    if by_channel:
        channels = _channels(cube)
        low, high = float(channels.low.min()), float(channels.high.max())
        # A square is finite only if its value is, and then so is the sum of the values.
        if not math.isfinite(channels.squares.max()):
            channels = _finite_channels(cube)
    else:
        low, high = float(values.min()), float(values.max())
    non_finite_keys = np.zeros(0, np.uint32)
    if not (math.isfinite(low) and math.isfinite(high)):
        finite = np.isfinite(values)
        non_finite_keys, values = bin_keys(values[~finite]), values[finite]
        low, high = float(values.min(initial=math.inf)), float(values.max(initial=-math.inf))
    stride = _stride(values.size)
    # Gathered first: NumPy shifts a contiguous array several times as fast as a strided one.
    keys = bin_keys(np.ascontiguousarray(values[stride // 2 :: stride])).astype(np.uint16)
    return Summary(low, high, values.size, keys, stride, non_finite_keys, channels)


def _channels(cube: Array) -> Channels:
    """`cube` is [before, channels, after]. No BLAS: its threads would fight the runtime's."""
    before, width, after = cube.shape
    if after == 1:
        rows = cube[:, :, 0]
        sums = np.add.reduce(rows), np.einsum("ic,ic->c", rows, rows)
        return Channels(rows.min(0), rows.max(0), *sums, before)
    # Along many short rows, reduceat spends much less on each than reduce does.
    values, starts = cube.reshape(-1), np.arange(0, cube.size, after)
    low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
    if before > 1:
        low, high = low.reshape(before, width).min(0), high.reshape(before, width).max(0)
    sums = np.einsum("icj->c", cube), np.einsum("icj,icj->c", cube, cube)
    return Channels(low, high, *sums, before * after)


def _finite_channels(cube: Array) -> Channels:
    """The slow way, for NaN, infinities, and values whose squares overflow a float32."""
    finite = np.isfinite(cube)
    wide = np.where(finite, cube, 0).astype(np.float64)
    return Channels(
        wide.min((0, 2), where=finite, initial=math.inf),
        wide.max((0, 2), where=finite, initial=-math.inf),
        wide.sum((0, 2)),
        np.square(wide).sum((0, 2)),
        cube.size // cube.shape[1],
    )


@functools.lru_cache(1024)
def _stride(size: int) -> int:
    """It shares no factor with the size, so that no channel or column is favoured."""
    stride = max(1, size // HISTOGRAM_VALUES)
    while math.gcd(stride, max(size, 1)) > 1:
        stride += 1
    return stride
