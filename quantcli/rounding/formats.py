"""Fit a weight's grid: one scale a channel, or a searched scale for each block."""

import numpy as np

from quantcli.arrays import Array
from quantcli.numerics.blocks import as_half, split_blocks, symmetric_grid
from quantcli.numerics.grid import Grid, Limit, channel_grid, channel_steps, reciprocal
from quantcli.planning.plan import Choice

# Of the step that just covers a block. A smaller one clips the extremes and resolves the rest.
_STEP_SHARES = (1.0, 0.96, 0.92, 0.88, 0.84, 0.78)
_CACHE_VALUES = 1 << 17


def fit_grid(weight: Array, choice: Choice, reach: float, importance: Array | None = None) -> Grid:
    """`reach` is the whole tensor's largest magnitude; `importance` is [groups, K]."""
    if choice.precision == "int4":
        return _searched_grid(weight, choice.block, importance)
    if choice.precision == "int8-block":
        grid = symmetric_grid(weight, choice.block)
        return Grid(as_half(grid.scale), grid.zero, grid.block, grid.low, grid.high)
    if choice.per_channel:
        return channel_grid(channel_steps(weight, choice.limit), weight.shape[1], choice.limit)
    limit: Limit = "full" if choice.limit == "full" else "7-bit"
    step = channel_steps(np.full((1, 1, 1), reach, np.float32), limit)
    return channel_grid(np.tile(step, (len(weight), 1, weight.shape[2])), weight.shape[1], limit)


def _searched_grid(weight: Array, block: int, importance: Array | None) -> Grid:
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
    low, high = np.minimum(blocks.min(1), 0), np.maximum(blocks.max(1), 0)
    weighted = blocks * emphasis[..., None]
    best_scale, best_gain = (high - low) / 15, np.zeros_like(low)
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
