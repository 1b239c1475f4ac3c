"""Bias correction: put back the mean that quantizing takes from a layer's output.

    b += E[X W] - E[Q(X) Q(W)]

Nagel et al. 2019, "Data-Free Quantization Through Weight Equalization and Bias Correction".
"""

import numpy as np

from quantcli.arrays import Array


def bias_shift(rows: Array, seen: Array, weight: Array, rounded: Array) -> Array:
    """`seen` is `rows` as the quantized layer sees them. One value for each output channel."""
    mean = rows.mean(1, keepdims=True, dtype=np.float64).astype(np.float32)
    lost = (rows - seen).mean(1, keepdims=True, dtype=np.float64).astype(np.float32)
    return (mean @ (weight - rounded) + lost @ rounded).ravel()
