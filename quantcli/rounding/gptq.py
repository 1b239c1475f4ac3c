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


@dataclass(frozen=True, eq=False)
class Feedback:
    """What a layer's inputs say about rounding its weight."""

    power: Array  # [groups, K]
    order: Array  # the inputs, the strongest first
    gains: Array  # [groups, K, K], in that order: how much of column j's error row k takes on


def feedback(rows: Array) -> Feedback:
    """From samples of the inputs, as [groups, rows, K]. It overwrites them."""
    groups, count, inputs = rows.shape
    rows *= reciprocal(np.maximum(rows.max(), -rows.min()))  # so that no square overflows
    if groups == 1:
        upper = blas.ssyrk(1 / count, rows[0].T)
        moments = (upper + np.triu(upper, 1).T)[None]
    else:
        moments = rows.transpose(0, 2, 1) @ rows / np.float32(count)
    power = np.einsum("gkk->gk", moments).copy()
    order = np.argsort(-power.sum(0), kind="stable")
    weakest_first = order[::-1]
    moments = moments.take(weakest_first, 1).take(weakest_first, 2)
    diagonal = np.einsum("gkk->gk", moments)
    diagonal += _DAMPING * power.mean(1, keepdims=True) + _DOUBT * inputs / count * diagonal + 1e-30
    lower = (
        lapack.spotrf(moments[0].T, lower=1, overwrite_a=1)[0][None]
        if groups == 1
        else np.linalg.cholesky(moments)
    )
    lower /= np.einsum("gkk->gk", lower).copy()[:, None]
    gains = np.ascontiguousarray(lower.transpose(0, 2, 1)[:, ::-1, ::-1])
    return Feedback(power + _DAMPING * power.mean(1, keepdims=True) + 1e-30, order, gains)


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
