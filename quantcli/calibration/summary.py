"""Reduce one array to what its statistics need. It shares no state, so any thread may do it."""

import functools
import math
from typing import NamedTuple

import numpy as np

from quantcli.arrays import Array
from quantcli.calibration import compiled
from quantcli.graph.signature import without_padding
from quantcli.numerics.histogram import bin_keys

# A larger tensor gives the histogram every nth value, each counted n times.
HISTOGRAM_VALUES = 1 << 14
_NO_KEYS = np.zeros(0, np.uint32)


class Summary(NamedTuple):
    low: float
    high: float
    finite: int
    keys: Array  # uint16: the histogram bins of every `stride`-th finite value
    stride: int
    non_finite_keys: Array  # the bin of every other value
    table: Array | None  # [4, channels]: lows, highs, sums, and sums of squares


def summarize(array: Array, axis: int | None, mask: Array | None) -> Summary | None:
    """`axis` holds the channels, and `mask` marks real tokens. None if no floats are left."""
    if array.dtype.kind != "f":
        return None
    array = without_padding(array, mask)
    if not array.size:
        return None
    if array.dtype != np.float32 or not array.flags.c_contiguous:
        with np.errstate(over="ignore"):
            array = np.asarray(array, np.float32, order="C")
    layout = _layout(array.shape, axis)
    return _in_one_pass(array, layout) or _with_numpy(array, layout)


class _Layout(NamedTuple):
    """An array seen as [before, width, after], with its channels in the middle."""

    by_channel: bool
    width: int
    after: int
    stride: int
    keys: int


@functools.lru_cache(1024)
def _layout(shape: tuple[int, ...], axis: int | None) -> _Layout:
    size = math.prod(shape)
    stride = _stride(size)
    keys = len(range(stride // 2, size, stride))
    if axis is None or not -len(shape) <= axis < len(shape):
        return _Layout(False, 1, size, stride, keys)
    return _Layout(True, shape[axis], math.prod(shape[axis:][1:]), stride, keys)


def _in_one_pass(array: Array, layout: _Layout) -> Summary | None:
    """None where it is not compiled, or some value needs the care that NumPy's way takes."""
    if compiled.kernels is None:
        return None
    by_channel, width, after, stride, count = layout
    table = np.empty((4, width), np.float32)
    keys = np.empty(count, np.uint16)
    span = compiled.kernels.scan(array, after, table, stride, keys)
    if span is None:
        return None
    low, high = span
    return Summary(low, high, array.size, keys, stride, _NO_KEYS, table if by_channel else None)


# Whatever overflows or is not a number shows in the results, and is dealt with there.
@np.errstate(all="ignore")
def _with_numpy(array: Array, layout: _Layout) -> Summary:
    values = array.reshape(-1)
    table = None
    if layout.by_channel:
        cube = array.reshape(-1, layout.width, layout.after)
        table = _channel_table(cube)
        low = float(table[0].min())
        high = float(table[1].max())
        # A square is finite only if its value is, and then so is the sum of the values.
        if not math.isfinite(table[3].max()):
            table = _finite_channel_table(cube)
    else:
        low = float(values.min())
        high = float(values.max())
    non_finite_keys = _NO_KEYS
    if not (math.isfinite(low) and math.isfinite(high)):
        finite = np.isfinite(values)
        non_finite_keys = bin_keys(values[~finite])
        values = values[finite]
        low = float(values.min(initial=math.inf))
        high = float(values.max(initial=-math.inf))
    stride = _stride(values.size)
    # Gathered first: NumPy shifts a contiguous array several times as fast as a strided one.
    keys = bin_keys(np.ascontiguousarray(values[stride // 2 :: stride])).astype(np.uint16)
    return Summary(low, high, values.size, keys, stride, non_finite_keys, table)


def _channel_table(cube: Array) -> Array:
    """`cube` is [before, channels, after]. No BLAS: its threads would fight the runtime's."""
    before, width, after = cube.shape
    if after == 1:
        rows = cube[:, :, 0]
        sums = np.add.reduce(rows), np.einsum("ic,ic->c", rows, rows)
        return np.array([rows.min(0), rows.max(0), *sums])
    # Along many short rows, reduceat spends much less on each than reduce does.
    values = cube.reshape(-1)
    starts = np.arange(0, cube.size, after)
    low = np.minimum.reduceat(values, starts)
    high = np.maximum.reduceat(values, starts)
    if before > 1:
        low = low.reshape(before, width).min(0)
        high = high.reshape(before, width).max(0)
    return np.array([low, high, np.einsum("icj->c", cube), np.einsum("icj,icj->c", cube, cube)])


def _finite_channel_table(cube: Array) -> Array:
    """The slow way, for NaN, infinities, and values whose squares overflow a float32."""
    finite = np.isfinite(cube)
    wide = np.where(finite, cube, 0).astype(np.float64)
    low = wide.min((0, 2), where=finite, initial=math.inf)
    high = wide.max((0, 2), where=finite, initial=-math.inf)
    return np.array([low, high, wide.sum((0, 2)), np.square(wide).sum((0, 2))])


def _stride(size: int) -> int:
    """It shares no factor with the size, so that no channel or column is favoured."""
    stride = max(1, size // HISTOGRAM_VALUES)
    while math.gcd(stride, max(size, 1)) > 1:
        stride += 1
    return stride
