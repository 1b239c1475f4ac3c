"""GPTQ: round one input's weights at a time, and let those not yet rounded make up for the error.

    minimize  |X (W - Q)|^2,  with the Hessian H = X^T X = L^T D L and L unit lower triangular
    Q[k] = round(W[k] + sum over j < k of L[k, j] (W[j] - Q[j]))

Frantar et al. 2022, "GPTQ: Accurate Post-Training Quantization for Generative Pre-trained
Transformers", in the LDL form of Chee et al. 2023 (QuIP), which needs no inverse.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from quantcli.arrays import Array
from quantcli.numerics.grid import PAIR_SUM, Grid, reciprocal
from quantcli.runtimes.blas import lower_gram, matmul

_DAMPING = 0.01  # of the mean input power
_SHRINKAGE = 0.25  # toward the diagonal, times inputs / rows: few rows show false correlations
_BLOCK = 64
_MOST_HESSIAN_VALUES = 1 << 28  # a gigabyte, held twice


@dataclass(frozen=True, eq=False)
class HessianFactor:
    """The factor L of a layer's Hessian."""

    power: Array  # [groups, K]: the Hessian's diagonal
    order: Array  # the inputs, the strongest first (act-order)
    gains: Array  # [groups, K, K], in that order: how much of column j's error row k takes on


def is_affordable(groups: int, inputs: int) -> bool:
    return groups * inputs**2 <= _MOST_HESSIAN_VALUES


def factor_hessian(rows: Array) -> HessianFactor:
    """From samples of the inputs, as [groups, rows, K]. It overwrites them."""
    _, count, inputs = rows.shape
    rows *= reciprocal(np.maximum(rows.max(), -rows.min()))  # so that no square overflows
    power = np.einsum("grk,grk->gk", rows, rows) / np.float32(count)
    order = np.argsort(-power.sum(0), kind="stable")
    floor = _DAMPING * power.mean(1, keepdims=True) + np.float32(1e-30)
    ridge = floor + _SHRINKAGE * inputs / count * power
    weakest_first = order[::-1]
    lower = _cholesky_of_hessian(rows.take(weakest_first, 2), ridge[:, weakest_first])
    lower /= np.einsum("gkk->gk", lower).copy()[:, None]
    gains = np.ascontiguousarray(lower.transpose(0, 2, 1)[:, ::-1, ::-1])
    return HessianFactor(power + floor, order, gains)


def _cholesky_of_hessian(rows: Array, ridge: Array) -> Array:
    groups, count, _ = rows.shape
    if groups == 1:  # it may be large: BLAS fills one triangle, and LAPACK works in place
        hessian = lower_gram(rows[0])[None]
        hessian /= np.float32(count)
    else:
        hessian = rows.transpose(0, 2, 1) @ rows / np.float32(count)
    np.einsum("gkk->gk", hessian)[:] += ridge
    if groups == 1:
        return lapack.spotrf(hessian[0], lower=1, overwrite_a=1)[0][None]
    return np.linalg.cholesky(hessian)


def gptq_round(weight: Array, grid: Grid, hessian: HessianFactor) -> tuple[Array, Array]:
    """The integers, and the unrounded positions that they were rounded from."""
    order, gains = hessian.order, hessian.gains
    inputs, inverse = len(order), reciprocal(grid.scale)
    ordered = np.ascontiguousarray(weight[:, order], np.float32)
    errors, integers, positions = (np.zeros_like(ordered) for _ in range(3))
    for start in range(0, inputs, _BLOCK):
        stop = min(start + _BLOCK, inputs)
        targets = ordered[:, start:stop] + matmul(gains[:, start:stop, :start], errors[:, :start])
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
