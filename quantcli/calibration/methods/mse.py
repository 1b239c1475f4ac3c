"""The range with the least squared error, rounding and clipping together."""

import numpy as np

from quantcli.arrays import Array
from quantcli.calibration.statistics import TensorStatistics
from quantcli.config import Config
from quantcli.numerics.affine import Range

_SHARES = np.geomspace(1, 0.02, 64)  # of each extreme


def choose(tensor: TensorStatistics, config: Config, sensitive: Range) -> Range:
    values, counts = tensor.points
    values = values.clip(*sensitive)
    if len(values) <= 2:  # no histogram, only extremes
        return tensor.span
    lows, highs = min(values[0], 0) * _SHARES, max(values[-1], 0) * _SHARES
    below, lost_below = _tail(-values[::-1], counts[::-1], -lows)
    above, lost_above = _tail(values, counts, highs)
    # Zero is always exact, and after a ReLU it is most of the values.
    rounded = counts[values != 0].sum() - below[:, None] - above
    step = (highs - lows[:, None]) / 255
    error = rounded * step**2 / 12 + lost_below[:, None] + lost_above
    low, high = np.unravel_index(error.argmin(), error.shape)
    return (
        tensor.span[0] if low == 0 else float(lows[low]),
        tensor.span[1] if high == 0 else float(highs[high]),
    )


def _tail(values: Array, counts: Array, limits: Array) -> tuple[Array, Array]:
    """How many values lie above each limit, and their squared distance to it."""
    start = np.searchsorted(values, limits.min(), "right")
    excess = np.maximum(values[start:] - limits[:, None], 0)
    return ((excess > 0) * counts[start:]).sum(1), (excess**2 * counts[start:]).sum(1)
