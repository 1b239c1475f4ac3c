"""Bias correction: put back the mean that quantizing takes from a layer's output.

    b += E[clip(X) W] - E[Q(X) Q(W)]

What a range clips is not put back. It is lost at a few positions, which the range was chosen to
give up, and a bias would spread their error over all the others.

Nagel et al. 2019, "Data-Free Quantization Through Weight Equalization and Bias Correction".
"""

from collections.abc import Iterable

import numpy as np

from quantcli.arrays import Array
from quantcli.numerics.affine import Affine


def bias_shift(rows: Array, affine: Affine | None, pieces: Iterable[tuple[Array, Array]]) -> Array:
    """One value for each output channel.

    `affine` quantizes the `rows`, if anything does. `pieces` are runs of the output channels:
    their float weights, and their rounded ones.
    """
    seen = rows
    if affine:
        rows = rows.clip(*affine.range)
        seen = affine.round_trip(rows)
    mean = rows.mean(1, keepdims=True, dtype=np.float64).astype(np.float32)
    lost = (rows - seen).mean(1, keepdims=True, dtype=np.float64).astype(np.float32)
    shifts = [mean @ (weight - rounded) + lost @ rounded for weight, rounded in pieces]
    return np.concatenate(shifts, 2).ravel()
