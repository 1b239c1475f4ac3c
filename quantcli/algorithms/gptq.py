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
from quantcli.calibration.hessians import Hessian
from quantcli.deadline import check_deadline
from quantcli.numerics.grid import PAIR_SUM, Grid, reciprocal
from quantcli.runtimes.blas import matmul

_DAMPING = 0.01  # of the mean input power
_SHRINKAGE = 0.25  # toward the diagonal, times inputs / rows: few rows show false correlations
_SHORTEST_RUN = 16  # of inputs; within it, errors are passed on one at a time


@dataclass(frozen=True, eq=False)
class HessianFactor:
    """The factor L of a layer's Hessian."""

    power: Array  # [groups, K]: the Hessian's diagonal
    order: Array  # the inputs, the strongest first (act-order)
    gains: Array  # [groups, K, K], in that order: how much of column j's error row k takes on


def factor_hessian(hessian: Hessian) -> HessianFactor:
    """It uses the Hessian up."""
    matrix = hessian.take_mean()
    groups, inputs, _ = matrix.shape
    power = np.einsum("gkk->gk", matrix).copy()
    floor = _DAMPING * power.mean(1, keepdims=True) + np.float32(1e-30)
    np.einsum("gkk->gk", matrix)[:] += floor + _SHRINKAGE * inputs / hessian.count * power
    order = np.argsort(-power.sum(0), kind="stable")
    weakest_first = order[::-1]
    matrix = matrix.take(weakest_first, 1)
    matrix = matrix.take(weakest_first, 2)
    if groups == 1:  # it may be large, and LAPACK works in place
        lower = lapack.spotrf(matrix[0].T, lower=1, overwrite_a=1)[0][None]
    else:
        lower = np.linalg.cholesky(matrix)
    lower /= np.einsum("gkk->gk", lower).copy()[:, None]
    gains = np.ascontiguousarray(lower.transpose(0, 2, 1)[:, ::-1, ::-1])
    return HessianFactor(power + floor, order, gains)


def gptq_round(weight: Array, grid: Grid, hessian: HessianFactor) -> tuple[Array, Array]:
    """The integers, and the unrounded positions that they were rounded from."""
    rounding = _Rounding(weight, grid, hessian)
    rounding.round_run(0, len(hessian.order))
    return rounding.integers, rounding.positions


class _Rounding:
    """Inputs are counted in the Hessian's order, but the results are in the weight's own."""

    def __init__(self, weight: Array, grid: Grid, hessian: HessianFactor) -> None:
        self._grid = grid
        self._inverse = reciprocal(grid.scale)
        self._order = hessian.order.tolist()
        self._gains = hessian.gains
        # Each input's weights, which become its errors once it is rounded.
        self._errors = np.ascontiguousarray(weight[:, hessian.order], np.float32)
        self._targets = self._errors.copy()
        self.integers = np.zeros_like(self._errors)
        self.positions = np.empty_like(self._errors)

    def round_run(self, start: int, stop: int) -> None:
        """By halves, so that nearly all the errors are passed on in large products."""
        if stop - start <= _SHORTEST_RUN:
            check_deadline()
            for k in range(start, stop):
                passed_on = self._gains[:, k, None, start:k] @ self._errors[:, start:k]
                self._round_input(k, self._targets[:, k] + passed_on[:, 0])
            return
        middle = (start + stop) // 2
        self.round_run(start, middle)
        gains = self._gains[:, middle:stop, start:middle]
        self._targets[:, middle:stop] += matmul(gains, self._errors[:, start:middle])
        self.round_run(middle, stop)

    def _round_input(self, k: int, target: Array) -> None:
        grid = self._grid
        index = self._order[k]
        block = index // grid.block
        zero = grid.zero[:, block]
        position = np.add(target * self._inverse[:, block], zero, out=self.positions[:, index])
        whole = np.minimum(np.maximum(np.rint(position), grid.low), grid.high)
        if grid.paired and index ^ 1 < len(self._order):
            partner = self.integers[:, index ^ 1]  # 0 until it has had its turn
            whole = np.minimum(np.maximum(whole, -PAIR_SUM - partner), PAIR_SUM - partner)
        self.integers[:, index] = whole
        self._errors[:, k] -= (whole - zero) * grid.scale[:, block]
