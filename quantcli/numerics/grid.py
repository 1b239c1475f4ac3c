"""The values that a quantized weight matrix can hold.

Weights are seen as [groups, K, N]: K inputs and N output channels in each group.
"""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from quantcli.arrays import Array

# How much of int8 a kernel can take. Without VNNI, x86 adds the uint8 x int8 products of two
# neighbouring inputs in 16 bits, and 255 * 128 is the most that fits. "reduce_range" is the usual
# cure, 7-bit weights. "pairs" limits only each pair's sum, which keeps more precision.
Limit: TypeAlias = Literal["full", "pairs", "reduce_range"]
PAIR_SUM = 128
_SEVEN_BITS = 64


@dataclass(frozen=True, eq=False)
class Grid:
    """real = scale * (integer - zero), with one scale and zero for each `block` inputs."""

    scale: Array  # [groups, blocks, N]
    zero: Array  # the same shape
    block: int
    low: int
    high: int
    paired: bool = False  # inputs 2i and 2i+1 may sum to PAIR_SUM at most

    def expanded(self, inputs: int) -> tuple[Array, Array]:
        """Scale and zero, shaped to broadcast over a weight with `inputs` rows."""
        if self.scale.shape[1] == 1:
            return self.scale, self.zero
        scale, zero = (np.repeat(a, self.block, 1)[:, :inputs] for a in (self.scale, self.zero))
        return scale, zero

    def position(self, weight: Array) -> Array:
        """Where each weight lies among the integers, before rounding."""
        inverse, zero = replace(self, scale=reciprocal(self.scale)).expanded(weight.shape[1])
        return weight * inverse + zero

    def nearest(self, weight: Array) -> Array:
        return self.legal(np.rint(self.position(weight)))

    def legal(self, integers: Array) -> Array:
        """Pull whole numbers back inside the grid's limits, in place."""
        np.clip(integers, self.low, self.high, out=integers)
        if self.paired:
            odd = integers[:, 1::2]
            even = integers[:, : 2 * odd.shape[1] : 2]
            np.clip(odd, -PAIR_SUM - even, PAIR_SUM - even, out=odd)
        return integers

    def values(self, integers: Array) -> Array:
        scale, zero = self.expanded(integers.shape[1])
        return (integers - zero) * scale


def reciprocal(scale: Array) -> Array:
    """1 / scale, and 0 for a scale of 0."""
    with np.errstate(divide="ignore", over="ignore"):
        inverse = np.float32(1) / scale
    return np.where(np.isfinite(inverse), inverse, np.float32(0))


def channel_steps(weight: Array, limit: Limit) -> Array:
    """The smallest scale of each output channel that keeps its integers within `limit`."""
    absmax = _absmax(weight)
    if limit == "reduce_range":
        return absmax / _SEVEN_BITS
    if limit == "full" or weight.shape[1] < 2:
        return absmax / 127
    odd = weight[:, 1::2]
    return np.maximum(absmax / 127, _absmax(weight[:, : 2 * odd.shape[1] : 2] + odd) / PAIR_SUM)


def channel_grid(steps: Array, inputs: int, limit: Limit) -> Grid:
    """Symmetric int8 with one scale an output channel."""
    scale = np.where(steps > 1e-30, steps, steps.max() if steps.max() > 1e-30 else 1)
    scale = scale.astype(np.float32)
    high = _SEVEN_BITS if limit == "reduce_range" else 127
    return Grid(scale, np.zeros_like(scale), inputs, -high, high, limit == "pairs")


def _absmax(weight: Array) -> Array:
    return np.maximum(weight.max(1, keepdims=True), -weight.min(1, keepdims=True))
