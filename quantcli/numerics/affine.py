"""Map a range of real values onto integers: real = scale * (integer - zero_point)."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

import ml_dtypes
import numpy as np

from quantcli.arrays import Array

Range: TypeAlias = tuple[float, float]
StorageType: TypeAlias = Literal["uint8", "int8", "uint16", "int32", "float8_e4m3fn"]

UNBOUNDED: Range = (-math.inf, math.inf)
# A tensor that was always zero says nothing of its size, so it gets a unit range.
_EMPTY_WIDTH = 1.0
_MIN_WIDTH = 1e-20
_FP8: StorageType = "float8_e4m3fn"
FP8_MAX = 448.0


@dataclass(frozen=True)
class Affine:
    scale: float
    zero_point: int
    dtype: StorageType

    @property
    def range(self) -> Range:
        if self.dtype == _FP8:
            return -FP8_MAX * self.scale, FP8_MAX * self.scale
        limits = np.iinfo(self.dtype)
        low = limits.min - self.zero_point
        high = limits.max - self.zero_point
        return low * self.scale, high * self.scale

    def quantize(self, values: Array) -> Array:
        if self.dtype == _FP8:
            return to_fp8(values / np.float32(self.scale))
        limits = np.iinfo(self.dtype)
        steps = np.rint(values / np.float32(self.scale)) + self.zero_point
        return np.clip(steps, limits.min, limits.max).astype(self.dtype)

    def round_trip(self, values: Array) -> Array:
        """What the values become once quantized and dequantized."""
        scale = np.float32(self.scale)
        if self.dtype == _FP8:
            return self.quantize(values).astype(np.float32) * scale
        return np.clip(np.rint(values / scale) * scale, *self.range)


def asymmetric(
    span: Range, dtype: StorageType = "uint8", inside: Range = UNBOUNDED, min_width: float = 0
) -> Affine:
    """Use every integer for `span`, widened to hold 0. No value will fall outside `inside`."""
    limits = np.iinfo(dtype)
    steps = limits.max - limits.min
    low = max(min(span[0], 0), inside[0])
    high = min(max(span[1], 0), inside[1])
    if high - low < _MIN_WIDTH:
        low, high = (0, _EMPTY_WIDTH) if inside[1] > 0 else (-_EMPTY_WIDTH, 0)
    scale = max(high - low, min_width) / steps
    below = round(-low / (high - low) * steps)
    # Rounding the zero point moves the range, perhaps across a bound.
    if below:
        scale = min(scale, -inside[0] / below)
    if below < steps:
        scale = min(scale, inside[1] / (steps - below))
    return Affine(float(np.float32(scale)), limits.min + below, dtype)


def symmetric(span: Range) -> Affine:
    """Signed 8 bits with a zero point of 0."""
    absmax = max(abs(span[0]), abs(span[1]))
    return Affine(
        float(np.float32((absmax if absmax >= _MIN_WIDTH else _EMPTY_WIDTH) / 127)), 0, "int8"
    )


def absmax_fp8(span: Range) -> Affine:
    """E4M3 (Micikevicius et al. 2022, "FP8 Formats for Deep Learning"), reaching the absmax."""
    return Affine(float(np.float32(symmetric(span).scale * 127 / FP8_MAX)), 0, _FP8)


def to_fp8(values: Array) -> Array:
    """It has no infinity, so a larger value must saturate."""
    return values.clip(-FP8_MAX, FP8_MAX).astype(ml_dtypes.float8_e4m3fn)
