"""AdaRound: each weight learns whether to round up or down, to match the layer's float output.

    minimize  |f(X W + b) - f(Q(X) s (floor(W / s) + h) + b)|^2 + pull * h (1 - h) / 2,  0 <= h <= 1

f is the layer's activation. Nagel et al. 2020, "Up or Down? Adaptive Rounding for Post-Training
Quantization".
"""

from dataclasses import dataclass

import numpy as np

from quantcli.arrays import Array
from quantcli.deadline import check_deadline
from quantcli.numerics.gradients import Activation
from quantcli.numerics.grid import Grid, reciprocal
from quantcli.runtimes.blas import matmul

_STEPS = 400
_ROWS = 256
_RATE = 0.05
_MOMENTUM = 0.9
_MEMORY = 0.99
_PULL = 0.004, 0.8  # toward whole numbers, at the first and the last step of Adam
_HELD_BACK = 8  # every eighth row judges the result


@dataclass(frozen=True, eq=False)
class Reconstruction:
    rows: Array  # [groups, rows, K], as the quantized layer sees them
    wanted: Array  # [groups, rows, N]: the float layer's output, after the activation
    bias: Array  # [groups, 1, N]
    activation: Activation

    def errors(self, weight: Array, chosen: Array) -> Array:
        """The squared error of each output channel."""
        output = self.activation.forward(matmul(self.rows[:, chosen], weight) + self.bias)
        return np.square(output - self.wanted[:, chosen]).sum(1, keepdims=True)

    def gradient(self, weight: Array, chosen: Array) -> Array:
        """Of half the squared error, at the weight."""
        rows = self.rows[:, chosen]
        before = matmul(rows, weight) + self.bias
        after = self.activation.forward(before)
        at_sums = self.activation.backward(before, after, after - self.wanted[:, chosen])
        return matmul(rows.transpose(0, 2, 1), at_sums)


def refine(start: Array, positions: Array, grid: Grid, problem: Reconstruction, seed: int) -> Array:
    """Improve on the integers `start`. A channel that does worse on held-back rows keeps them."""
    everything = np.arange(problem.rows.shape[1])
    held = everything[::_HELD_BACK]
    training = np.delete(everything, slice(0, None, _HELD_BACK))
    if not len(training):
        return start
    random = np.random.default_rng(seed)
    (scale, _) = grid.expanded(start.shape[1])
    floor = np.floor(positions).clip(grid.low, grid.high - 1)
    share = (positions - floor).clip(0, 1)  # of the step up
    count = min(_ROWS, len(training))
    per_curvature = reciprocal(np.square(problem.rows).mean(1)[..., None] * count * scale)
    velocity = np.zeros_like(share)
    energy = np.zeros_like(share)
    for step, pull in enumerate(np.geomspace(*_PULL, _STEPS, dtype=np.float32), 1):
        check_deadline()
        chosen = random.choice(training, count, replace=False)
        gradient = problem.gradient(grid.values(floor + share), chosen) * per_curvature
        gradient += pull * (0.5 - share)
        velocity += (1 - _MOMENTUM) * (gradient - velocity)
        energy += (1 - _MEMORY) * (np.square(gradient) - energy)
        share -= _RATE * velocity / (np.sqrt(energy / (1 - _MEMORY**step)) + np.float32(1e-12))
        share.clip(0, 1, out=share)
    learned = grid.legal(floor + np.rint(share))
    better = problem.errors(grid.values(learned), held) < problem.errors(grid.values(start), held)
    return np.where(better, learned, start)
