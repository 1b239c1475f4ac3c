"""Error-compensated rounding: inputs not yet rounded make up for those that are.

This is GPTQ (Frantar et al. 2022) in its LDL form (Chee et al. 2023), which needs no inverse.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, lapack

from quantcli.arrays import Array
from quantcli.numerics.grid import PAIR_SUM, Grid, reciprocal

_DAMPING = 0.01  # of the mean input power
_DOUBT = 0.25  # of each input's own power, times inputs per row: few rows show false correlations
_BLOCK = 64
_MOST_MOMENTS = 1 << 28  # a gigabyte, held twice


@dataclass(frozen=True, eq=False)
class Feedback:
    """What a layer's inputs say about rounding its weight."""

    power: Array  # [groups, K]
    order: Array  # the inputs, the strongest first
    gains: Array  # [groups, K, K], in that order: how much of column j's error row k takes on


def is_affordable(groups: int, inputs: int) -> bool:
    return groups * inputs**2 <= _MOST_MOMENTS


def feedback(rows: Array) -> Feedback:
    """From samples of the inputs, as [groups, rows, K]. It overwrites them."""
    _, count, inputs = rows.shape
    rows *= reciprocal(np.maximum(rows.max(), -rows.min()))  # so that no square overflows
    power = np.einsum("grk,grk->gk", rows, rows) / np.float32(count)
    order = np.argsort(-power.sum(0), kind="stable")
    floor = _DAMPING * power.mean(1, keepdims=True) + np.float32(1e-30)
    ridge = floor + _DOUBT * inputs / count * power
    weakest_first = order[::-1]
    lower = _cholesky_of_moments(rows.take(weakest_first, 2), ridge[:, weakest_first])
    lower /= np.einsum("gkk->gk", lower).copy()[:, None]
    gains = np.ascontiguousarray(lower.transpose(0, 2, 1)[:, ::-1, ::-1])
    return Feedback(power + floor, order, gains)


def _cholesky_of_moments(rows: Array, ridge: Array) -> Array:
    groups, count, _ = rows.shape
    if groups == 1:  # it may be large: BLAS fills one triangle, and LAPACK works in place
        moments = blas.ssyrk(1 / count, rows[0].T, lower=1)[None]
    else:
        moments = rows.transpose(0, 2, 1) @ rows / np.float32(count)
    np.einsum("gkk->gk", moments)[:] += ridge
    if groups == 1:
        return lapack.spotrf(moments[0], lower=1, overwrite_a=1)[0][None]
    return np.linalg.cholesky(moments)


def round_with_feedback(weight: Array, grid: Grid, feedback: Feedback) -> tuple[Array, Array]:
    """The integers, and the unrounded positions that they were rounded from."""
    order, gains = feedback.order, feedback.gains
    inputs, inverse = len(order), reciprocal(grid.scale)
    ordered = np.ascontiguousarray(weight[:, order], np.float32)
    errors, integers, positions = (np.zeros_like(ordered) for _ in range(3))
    for start in range(0, inputs, _BLOCK):
        stop = min(start + _BLOCK, inputs)
        targets = ordered[:, start:stop] + gains[:, start:stop, :start] @ errors[:, :start]
        for k in range(start, stop):
            index = order[k]
            block = index // grid.block
            target = targets[:, k - start] + (gains[:, k, None, start:k] @ errors[:, start:k])[:, 0]
            positions[:, index] = target * inverse[:, block] + grid.zero[:, block]
            whole = np.minimum(np.maximum(np.rint(positions[:, index]), grid.low), grid.high)
            if grid.paired and index ^ 1 < inputs:
                partner = integers[:, index ^ 1]  # 0 until it has had its turn
                whole = np.minimum(np.maximum(whole, -PAIR_SUM - partner), PAIR_SUM - partner)
            integers[:, index] = whole
            errors[:, k] = ordered[:, k] - (whole - grid.zero[:, block]) * grid.scale[:, block]
    return integers, positions
