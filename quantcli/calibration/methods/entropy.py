"""The threshold with the least KL divergence between the clipped and the quantized histogram."""

import numpy as np

from quantcli.arrays import Array
from quantcli.calibration.statistics import TensorStatistics
from quantcli.config import Config
from quantcli.numerics.affine import Range

_BINS_PER_LEVEL = 8
_SHARES = np.geomspace(1, 0.01, 80)  # of the largest magnitude
_LEAST_MASS = 1e-12


def choose(tensor: TensorStatistics, config: Config, sensitive: Range) -> Range:
    values, counts = tensor.points
    low, high = tensor.span
    sizes, where = np.unique(np.abs(values[values != 0]), return_inverse=True)
    levels = 128 if low < 0 < high else 256
    if len(sizes) <= levels:  # too few to have a shape
        return low, high
    mass = np.bincount(where, counts[values != 0]).cumsum()
    thresholds = sizes[-1] * _SHARES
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
