"""Activations and their gradients, for reconstructing a layer's output through them."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from quantcli.arrays import Array


class Activation(Protocol):
    def forward(self, x: Array) -> Array: ...

    def backward(self, x: Array, y: Array, gradient: Array) -> Array:
        """The gradient at the input `x`, from the one at the output `y`."""


def clip_gradient(y: Array, gradient: Array, low: float, high: float) -> Array:
    """From the forward output: the gradient passes strictly between the bounds."""
    _same_shape(y, gradient)
    return np.where((y > low) & (y < high), gradient, 0)


def hard_swish_gradient(x: Array, gradient: Array) -> Array:
    _same_shape(x, gradient)
    return gradient * np.where(x >= 3, 1, np.where(x > -3, x / 3 + 0.5, 0)).astype(gradient.dtype)


@dataclass(frozen=True)
class Clip:
    """ReLU is Clip(0), ReLU6 is Clip(0, 6), and no activation is Clip()."""

    low: float = -math.inf
    high: float = math.inf

    def forward(self, x: Array) -> Array:
        return np.clip(x, self.low, self.high)

    def backward(self, x: Array, y: Array, gradient: Array) -> Array:
        return clip_gradient(y, gradient, self.low, self.high)


class HardSwish:
    def forward(self, x: Array) -> Array:
        return x * np.clip(x / 6 + 0.5, 0, 1)

    def backward(self, x: Array, y: Array, gradient: Array) -> Array:
        return hard_swish_gradient(x, gradient)


def _same_shape(values: Array, gradient: Array) -> None:
    if values.shape != gradient.shape:
        raise ValueError(f"gradient of shape {gradient.shape} for values of shape {values.shape}")
