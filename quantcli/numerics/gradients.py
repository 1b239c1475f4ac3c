"""Activations and their gradients."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from quantcli.arrays import Array

_GELU_GATE = 1.702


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


def gelu_gradient(x: Array, gradient: Array) -> Array:
    """Of x sigmoid(1.702 x), whose slope is within 0.03 of GELU's and far cheaper."""
    _same_shape(x, gradient)
    gate = sigmoid(_GELU_GATE * x)
    return gradient * gate * (1 + _GELU_GATE * x * (1 - gate))


def layer_norm_gradient(x: Array, gradient: Array, epsilon: float) -> Array:
    """Over the last axis, with no gain."""
    _same_shape(x, gradient)
    centred = x - x.mean(-1, keepdims=True)
    deviation = np.sqrt(np.square(centred).mean(-1, keepdims=True) + epsilon)
    normal = centred / deviation
    along = (gradient * normal).mean(-1, keepdims=True)
    return (gradient - gradient.mean(-1, keepdims=True) - normal * along) / deviation


def sigmoid(x: Array) -> Array:
    return (1 + np.tanh(x / 2)) / 2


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
