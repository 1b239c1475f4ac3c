"""Bias correction: put back the mean that quantizing takes from a layer's output.

    b += E[X W] - E[Q(X) Q(W)]

Nagel et al. 2019, "Data-Free Quantization Through Weight Equalization and Bias Correction".
"""

from collections.abc import Iterable

import numpy as np

from quantcli.arrays import Array


def bias_shift(rows: Array, seen: Array, pieces: Iterable[tuple[Array, Array]]) -> Array:
    """One value for each output channel.

    `seen` is `rows` as the quantized layer sees them. `pieces` are runs of the output channels:
    their float weights, and their rounded ones.
    """
    mean = rows.mean(1, keepdims=True, dtype=np.float64).astype(np.float32)
    lost = (rows - seen).mean(1, keepdims=True, dtype=np.float64).astype(np.float32)
    shifts = [mean @ (weight - rounded) + lost @ rounded for weight, rounded in pieces]
    return np.concatenate(shifts, 2).ravel()
