"""Choose each tensor's range by the effect of its rounding on the task.

Random signs on the outputs that decide the answers are sent backward, which gives each activation
x a gradient g. With e = Q(x) - x, a range then minimizes, over batches,

    (sum of g e)^2 + sum of (g e)^2

The first term is the output's squared error, to first order, in which neighbouring pixels err
alike. The second is the diagonal Fisher measure of BRECQ (Li et al. 2021), which steadies it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from quantcli.arrays import Array
from quantcli.numerics.affine import Range
from quantcli.numerics.formats import INT8
from quantcli.numerics.gradients import sigmoid

_BINS = 4096
_SHARES = np.geomspace(1, 0.25, 32, dtype=np.float32)  # of an end of the widest range
_SWEEPS = 2
_STEPS = INT8.input_steps
# Below the first, a SiLU is within 0.002 of zero. It never falls below the second.
_SILU_FLAT = -9.0
_SILU_LEAST = -0.4


@dataclass
class GradientHistogram:
    """The gradients that a tensor's values got, by bins of value."""

    span: Range
    signed: list[Array] = field(default_factory=list)  # sums of g, for each batch
    squared: Array = field(default_factory=lambda: np.zeros(_BINS))

    def add(self, values: Array, gradient: Array) -> None:
        # The bins lie on multiples of their width, so that zero, which is never rounded, has one.
        places = values * np.float32(1 / self._width) + np.float32(0.5 - self._first)
        bins = np.fmin(np.fmax(places, 0), _BINS - 1).astype(np.intp).ravel()  # NaN too
        weights = gradient.astype(np.float64).ravel()
        self.signed.append(np.bincount(bins, weights, _BINS).astype(np.float32))
        self.squared += np.bincount(bins, np.square(weights, out=weights), _BINS)

    @property
    def centres(self) -> Array:
        return ((np.arange(_BINS) + self._first) * self._width).astype(np.float32)

    @property
    def is_usable(self) -> bool:
        return bool(np.isfinite(self.squared).all() and self.squared.any())

    def costs(self, errors: Array) -> Array:
        """For each row of errors, which has one for each bin."""
        coherent = np.square(errors @ np.array(self.signed).T, dtype=np.float64).sum(1)
        return coherent + np.square(errors) @ self.squared

    @property
    def _width(self) -> float:
        low, high = self.span
        return (max(high, 0) - min(low, 0)) / (_BINS - 2)

    @property
    def _first(self) -> int:
        return math.floor(min(self.span[0], 0) / self._width)


def best_task_range(histogram: GradientHistogram) -> Range:
    x = histogram.centres
    low, high = _best_ends(histogram, histogram.span, lambda *ends: _rounded(x, *ends) - x)
    return low, high


def best_silu_ranges(histogram: GradientHistogram) -> tuple[Range, Range]:
    """Before and after a SiLU on integers, whose two roundings act on each other.

    The histogram has the values before it, and the gradients after it.
    """
    x = histogram.centres

    def errors(low: Array, high: Array, least: Array, most: Array) -> Array:
        before = _rounded(x, low, high)
        gate = np.rint(sigmoid(before) * _STEPS) / _STEPS
        return _rounded(before * gate, least, most) - x * sigmoid(x)

    low, high = histogram.span
    widest = (max(low, _SILU_FLAT), high, _SILU_LEAST, high)
    low, high, least, most = _best_ends(histogram, widest, errors)
    return (low, high), (least, most)


def _best_ends(
    histogram: GradientHistogram, widest: Sequence[float], errors: Callable[..., Array]
) -> list[float]:
    """Each end in turn. Lows and highs alternate, and one on the wrong side of zero is zero."""
    widest = [max(end, 0) if index % 2 else min(end, 0) for index, end in enumerate(widest)]
    best = list(widest)
    for index in [*range(len(best))] * _SWEEPS:
        if widest[index]:
            tried = [np.full((1, 1), end, np.float32) for end in best]
            tried[index] = widest[index] * _SHARES[:, None]
            best[index] = float(tried[index][histogram.costs(errors(*tried)).argmin(), 0])
    return best


def _rounded(x: Array, low: Array, high: Array) -> Array:
    step = (high - low) / _STEPS
    zero = np.rint(-low / step)
    return np.clip(np.rint(x / step), -zero, _STEPS - zero) * step
