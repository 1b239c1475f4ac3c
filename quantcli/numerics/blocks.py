"""Formats with a scale for each block of inputs, and their packing for MatMulNBits."""

import numpy as np

from quantcli.arrays import Array
from quantcli.numerics.grid import Grid, reciprocal

GGML_BLOCK = 32
# Of the step that just covers a block. A smaller one clips the extremes and resolves the rest.
_STEP_SHARES = (1.0, 0.96, 0.92, 0.88, 0.84, 0.78)
_CACHE_VALUES = 1 << 17
_SMALLEST_HALF = 2**-16  # below it, float16 keeps under 8 bits


def split_blocks(weight: Array, block: int) -> Array:
    """[groups, K, N] as [groups, blocks, block, N], with zeros to fill the last block."""
    groups, inputs, outputs = weight.shape
    if inputs % block:
        weight = np.pad(weight, ((0, 0), (0, -inputs % block), (0, 0)))
    return weight.reshape(groups, -1, block, outputs)


def as_half(scales: Array) -> Array:
    """Round to float16, unless they are all too small for it."""
    return scales if np.abs(scales).max() < _SMALLEST_HALF else _nearest_half(scales)


def fits_half(values: Array) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(values.astype(np.float16), values)


def symmetric_grid(weight: Array, block: int) -> Grid:
    """8-bit blocks, centred on 128 as MatMulNBits stores them."""
    scale = np.abs(split_blocks(weight, block)).max(2) / np.float32(127)
    return Grid(scale, np.full_like(scale, 128), block, 1, 255)


def signed_grid(weight: Array, block: int) -> Grid:
    """4-bit blocks with no zero point and a positive scale, at the least squared error."""
    blocks = split_blocks(weight, block)
    covering = np.maximum(blocks.max(2) / 7, blocks.min(2) / -8)
    scales = np.array([covering * np.float32(share) for share in _STEP_SHARES])
    errors = [
        np.square(np.rint(blocks * reciprocal(s)).clip(-8, 7) * s - blocks).sum(2)
        for s in scales[:, :, :, None]
    ]
    scale = np.take_along_axis(scales, np.argmin(errors, 0)[None], 0)[0]
    scale = as_half(np.where(scale > 0, scale, scale.max() or 1))
    return Grid(scale, np.zeros_like(scale), block, -8, 7)


def searched_grid(weight: Array, block: int, importance: Array | None) -> Grid:
    """4-bit blocks with the least squared error, each input weighed by its `importance`."""
    blocks = split_blocks(np.ascontiguousarray(weight), block)[0]
    emphasis = np.ones(weight.shape[:2], np.float32) if importance is None else importance
    emphasis = split_blocks(emphasis[..., None].astype(np.float32), block)[0, :, :, 0]
    step = max(1, _CACHE_VALUES // blocks[0].size)
    found = [
        _search(blocks[i : i + step], emphasis[i : i + step]) for i in range(0, len(blocks), step)
    ]
    scale, zero = (np.concatenate(part)[None] for part in zip(*found, strict=True))
    return Grid(as_half(scale), zero, block, 0, 15)


def _search(blocks: Array, emphasis: Array) -> tuple[Array, Array]:
    """For each trial step: round, refit the scale by least squares, and keep the best."""
    low = np.minimum(blocks.min(1), 0)
    high = np.maximum(blocks.max(1), 0)
    weighted = blocks * emphasis[..., None]
    best_scale = (high - low) / 15
    best_gain = np.zeros_like(low)
    best_zero = np.rint(-low * reciprocal(best_scale))
    steps = np.empty_like(blocks)
    for share in _STEP_SHARES:
        inverse = reciprocal((high - low) * np.float32(share / 15))
        zero = np.rint(7.5 - (low + high) / 2 * inverse).clip(0, 15)
        np.rint(np.multiply(blocks, inverse[:, None], out=steps), out=steps)
        np.minimum(np.maximum(steps, -zero[:, None], out=steps), 15 - zero[:, None], out=steps)
        overlap = np.einsum("bkn,bkn->bn", steps, weighted)
        scale = overlap * reciprocal(np.einsum("bkn,bk->bn", np.square(steps, out=steps), emphasis))
        better = (gain := overlap * scale) > best_gain
        for best, new in ((best_scale, scale), (best_zero, zero), (best_gain, gain)):
            np.copyto(best, new, where=better)
    return best_scale, best_zero


def q8_0(weight: Array) -> tuple[Array, Grid]:
    exact = symmetric_grid(weight, GGML_BLOCK)
    steps = weight * reciprocal(exact.expanded(weight.shape[1])[0])
    size = np.abs(steps)
    whole = np.floor(size)
    integers = np.copysign(whole + np.floor(2 * (size - whole)), steps)  # halves go away from 0
    return integers + 128, Grid(_nearest_half(exact.scale), exact.zero, GGML_BLOCK, 1, 255)


def q4_0(weight: Array) -> tuple[Array, Grid]:
    blocks = split_blocks(weight, GGML_BLOCK)
    scale = np.take_along_axis(blocks, np.abs(blocks).argmax(2, keepdims=True), 2) / -8
    integers = np.trunc(blocks * reciprocal(scale) + np.float32(8.5)).clip(0, 15)
    scale = _nearest_half(scale[:, :, 0])
    return _joined(integers, weight), Grid(scale, np.full_like(scale, 8), GGML_BLOCK, 0, 15)


def q4_1(weight: Array) -> tuple[Array, Grid]:
    blocks = split_blocks(weight, GGML_BLOCK)
    low = blocks.min(2, keepdims=True)
    scale = (blocks.max(2, keepdims=True) - low) / 15
    integers = np.trunc((blocks - low) * reciprocal(scale) + np.float32(0.5)).clip(0, 15)
    scale = _nearest_half(scale)
    low = _nearest_half(low)
    # d * q + min is d * (q + min / d), except where d is 0: there, 1 * (0 + min).
    flat = scale == 0
    integers = np.where(flat, 0, integers)
    scale = np.where(flat, np.float32(1), scale)
    return _joined(integers, weight), Grid(
        scale[:, :, 0], -(low / scale)[:, :, 0], GGML_BLOCK, 0, 15
    )


def pack_nibbles(integers: Array) -> Array:
    """Two 4-bit values a byte along the last axis, the first in the low half."""
    if integers.shape[-1] % 2:
        integers = np.concatenate([integers, np.zeros_like(integers[..., :1])], -1)
    return integers[..., ::2] | integers[..., 1::2] << 4


def _joined(blocks: Array, weight: Array) -> Array:
    return blocks.reshape(weight.shape[0], -1, weight.shape[2])[:, : weight.shape[1]]


def _nearest_half(values: Array) -> Array:
    """A value that would overflow stays as it is."""
    with np.errstate(over="ignore"):
        half = values.astype(np.float16).astype(np.float32)
    return np.where(np.isfinite(half), half, values)
