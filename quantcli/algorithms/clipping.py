"""Choose a tensor's range by the error that it causes in the outputs of the layers that read it.

    minimize  step^2 / 12 * |W|^2 + |(X - clip(X, low, high)) W|^2,  step = (high - low) / steps

This is the rounding and clipping trade-off of ACIQ (Banner et al. 2019, "Post training 4-bit
quantization of convolutional networks for rapid-deployment"), taken on samples after the weight.
"""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from quantcli.arrays import Array
from quantcli.calibration.samples import Samples
from quantcli.graph.layers import Layer
from quantcli.numerics.affine import Range

_SHARES = np.geomspace(1, 0.25, 13)  # of each extreme
_MOST_CLIPPED = 0.002  # a share of the values
_QUANTILE_VALUES = 50_000  # judged from this many
_SKETCH = 64  # random projections of the output channels, which preserve the error's norm


def best_range(
    span: Range, steps: int, layers: Sequence[Layer], samples: Samples, seed: int
) -> Range:
    """Each layer's error counts relative to its own output."""
    lows = min(span[0], 0) * _SHARES
    highs = max(span[1], 0) * _SHARES
    step = (highs - lows[:, None]) / steps
    error = np.zeros(step.shape)
    for layer in layers:
        rows = samples.rows(layer)
        weight = _sketch(layer.matrix(), seed)
        signal = np.square(rows[:, ::8] @ weight, dtype=np.float64).sum((0, 2)).mean()
        # Zero is exact, so only the other values carry rounding noise.
        exposure = ((rows[:, ::8] != 0).mean(1) * np.square(weight, dtype=np.float64).sum(2)).sum()
        below = _clipping(rows, weight, lows, -1)
        above = _clipping(rows, weight, highs, 1)
        error += (step**2 / 12 * exposure + below[:, None] + above) / max(signal, 1e-300)
    low, high = np.unravel_index(error.argmin(), error.shape)
    return float(lows[low]), float(highs[high])


def _sketch(weight: Array, seed: int) -> Array:
    if weight.shape[2] <= _SKETCH:
        return weight
    return weight @ np.random.default_rng(seed).standard_normal(
        (weight.shape[2], _SKETCH), np.float32
    )


def _clipping(rows: Array, weight: Array, limits: Array, sign: int) -> Array:
    """The output's squared error a row, for each limit. Few values pass it, so they go sparse."""
    groups, count, inputs = rows.shape
    flat = rows.reshape(-1)
    limits = sign * limits
    errors = np.full(len(limits), np.inf)
    crowded = np.quantile(sign * flat[:: len(flat) // _QUANTILE_VALUES + 1], 1 - _MOST_CLIPPED)
    tried = max(1, int(np.count_nonzero(limits > crowded)))
    tightest = float(limits[tried - 1])
    places = np.flatnonzero(flat > tightest if sign > 0 else flat < -tightest)
    values = sign * flat[places]
    for index in reversed(range(tried)):
        beyond = values > limits[index]
        places = places[beyond]
        values = values[beyond]
        row, column = np.divmod(places, inputs)
        entries = (values - np.float32(limits[index]), (row, row // count * inputs + column))
        excess = csr_array(entries, (groups * count, groups * inputs))
        lost = excess @ weight.reshape(groups * inputs, -1)
        errors[index] = np.einsum("ij,ij->", lost, lost) / count
    return errors
