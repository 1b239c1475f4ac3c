"""Ways to choose a tensor's range. All of them read the same statistics."""

from collections.abc import Callable

import numpy as np

from quantcli.arrays import Array
from quantcli.calibration.statistics import TensorStatistics
from quantcli.config.quantization import Method, QuantizationSettings
from quantcli.numerics.affine import UNBOUNDED, Range
from quantcli.numerics.formats import INT8

_STEPS = INT8.input_steps
_BINS_PER_LEVEL = 8
_THRESHOLD_SHARES = np.geomspace(1, 0.01, 80)  # of the largest magnitude
_LEAST_MASS = 1e-12
_SHARES = np.geomspace(1, 0.02, 64)  # of each extreme


def minmax(tensor: TensorStatistics, config: QuantizationSettings, sensitive: Range) -> Range:
    """The true extremes: nothing that was seen gets clipped."""
    return tensor.span


def moving_average(
    tensor: TensorStatistics, config: QuantizationSettings, sensitive: Range
) -> Range:
    """A moving average of each batch's extremes. The one method that depends on batch order."""
    spans = tensor.extremes[:, 1:]
    spans = spans[np.isfinite(spans).all(1)].clip(*tensor.span)
    average = spans[0]
    for span in spans[1:]:
        average = average + config.averaging_constant * (span - average)
    return float(average[0]), float(average[1])


def percentile(tensor: TensorStatistics, config: QuantizationSettings, sensitive: Range) -> Range:
    """Clip the same small share of values from each end."""
    values, counts = tensor.points
    tail = counts.sum() * (1 - config.percentile / 100)
    low = values[np.searchsorted(counts.cumsum(), tail, "right")]
    high = values[::-1][np.searchsorted(counts[::-1].cumsum(), tail, "right")]
    return float(low), float(high)


def entropy(tensor: TensorStatistics, config: QuantizationSettings, sensitive: Range) -> Range:
    """The threshold with the least KL divergence between the clipped and quantized histograms."""
    values, counts = tensor.points
    low, high = tensor.span
    sizes, where = np.unique(np.abs(values[values != 0]), return_inverse=True)
    levels = (_STEPS + 1) // (2 if low < 0 < high else 1)
    if len(sizes) <= levels:  # too few to have a shape
        return low, high
    mass = np.bincount(where, counts[values != 0]).cumsum()
    thresholds = sizes[-1] * _THRESHOLD_SHARES
    best = thresholds[
        np.argmin([_divergence(sizes, mass / mass[-1], t, levels) for t in thresholds])
    ]
    return float(np.clip(low, -best, best)), float(np.clip(high, -best, best))


def _divergence(sizes: Array, mass: Array, threshold: float, levels: int) -> float:
    edges = np.interp(np.linspace(0, threshold, levels * _BINS_PER_LEVEL + 1), sizes, mass, left=0)
    kept = np.diff(edges).reshape(levels, -1)
    clipped = kept.copy()
    clipped[-1, -1] += 1 - edges[-1]
    occupied = clipped > 0
    spread = kept.sum(1, keepdims=True) / np.maximum(occupied.sum(1, keepdims=True), 1) * occupied
    # Not renormalized: that would forgive a threshold for all the mass that it clips.
    return float(
        (clipped * np.log(np.maximum(clipped, _LEAST_MASS) / np.maximum(spread, _LEAST_MASS))).sum()
    )


def mse(tensor: TensorStatistics, config: QuantizationSettings, sensitive: Range) -> Range:
    """The range with the least squared error, rounding and clipping together."""
    values, counts = tensor.points
    values = values.clip(*sensitive)
    if len(values) <= 2:  # no histogram, only extremes
        return tensor.span
    lows = min(values[0], 0) * _SHARES
    highs = max(values[-1], 0) * _SHARES
    below, lost_below = _tail(-values[::-1], counts[::-1], -lows)
    above, lost_above = _tail(values, counts, highs)
    # Zero is always exact, and after a ReLU it is most of the values.
    rounded = counts[values != 0].sum() - below[:, None] - above
    step = (highs - lows[:, None]) / _STEPS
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


# The third argument is the range outside which no reader can tell values apart.
METHODS: dict[Method, Callable[[TensorStatistics, QuantizationSettings, Range], Range]] = {
    "minmax": minmax,
    "moving-average": moving_average,
    "percentile": percentile,
    "entropy": entropy,
    "mse": mse,
}


def choose_range(
    tensor: TensorStatistics,
    method: Method,
    config: QuantizationSettings,
    sensitive: Range = UNBOUNDED,
) -> Range:
    low, high = METHODS[method](tensor, config, sensitive)
    # A step of slack, so that rounding the zero point cannot pull the range inside the limit.
    step = (min(max(high, 0), sensitive[1]) - max(min(low, 0), sensitive[0])) / (_STEPS - 1)
    floor = sensitive[0] - step
    ceiling = sensitive[1] + step
    return min(max(low, floor), ceiling), max(min(high, ceiling), floor)


def auto_method(around_convolutions: bool) -> Method:
    """Feature maps have long thin tails. A transformer's rare large values carry its signal."""
    return "mse" if around_convolutions else "minmax"
