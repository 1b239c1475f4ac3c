import numpy as np
import pytest

from quantcli.algorithms.gptq import factor_hessian, gptq_round
from quantcli.calibration.hessians import Hessian
from quantcli.numerics.formats import INT4, INT8, Scheme

CHOICES = [
    Scheme(INT8, "full"),
    Scheme(INT8, "pairs"),
    Scheme(INT8, "reduce_range"),
    Scheme(INT4, block=32),
]


def problem(seed, groups=1, inputs=100, outputs=12, rows=2000):
    """Correlated inputs of uneven power, twice over: to fit on and to judge on."""
    rng = np.random.default_rng(seed)
    mix = rng.normal(size=(groups, inputs, inputs)) * np.geomspace(1, 0.02, inputs)[:, None]
    samples = np.float32(rng.normal(size=(2, groups, rows, inputs)) @ mix)
    return *samples, np.float32(rng.normal(size=(groups, inputs, outputs)))


def grid_for(weight, choice):
    return choice.fit(weight, float(np.abs(weight).max()))


def test_it_matches_the_published_recurrence():
    """Round an input, and spread its error by the inverse of what remains of the Hessian."""
    rows, _, weight = problem(0, inputs=70)
    grid = grid_for(weight, CHOICES[0])
    found, _ = gptq_round(weight, grid, factor_hessian(Hessian(rows)))

    hessian = np.float64(rows[0].T) @ rows[0]
    power = np.diag(hessian).copy()
    hessian += np.diag(0.01 * power.mean() + 0.25 * 70 / 2000 * power)
    order, left, wanted = np.argsort(-power), np.float64(weight[0]), np.zeros(weight[0].shape)
    for done, index in enumerate(order):
        rest = order[done:]
        inverse = np.linalg.inv(hessian[np.ix_(rest, rest)])
        wanted[index] = np.rint(left[index] / grid.scale[0, 0]).clip(-127, 127)
        error = left[index] - wanted[index] * grid.scale[0, 0]
        left[rest] -= np.outer(inverse[0] / inverse[0, 0], error)
    assert (found[0] == wanted).mean() > 0.99  # float32 may break a tie the other way


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("choice", "groups"), [*((c, 1) for c in CHOICES), (CHOICES[1], 3)])
def test_it_halves_the_error_on_other_rows_within_the_grids_limits(choice, groups, seed):
    rows, others, weight = problem(seed, groups, inputs=99 + seed)
    grid = grid_for(weight, choice)
    integers, _ = gptq_round(weight, grid, factor_hessian(Hessian(rows)))

    def error(integers):
        return np.square(others @ (grid.values(integers) - weight)).sum()

    assert error(integers) < error(grid.nearest(weight)) / 2
    assert grid.low <= integers.min() and integers.max() <= grid.high
    if choice.limit == "pairs":
        assert np.abs(integers[:, :-1:2] + integers[:, 1::2]).max() <= 128


@pytest.mark.parametrize("size", [0, 1e-30, 1e30])
@pytest.mark.parametrize("count", [1, 50])
def test_dead_tiny_huge_and_scarce_inputs_leave_a_sound_weight(size, count):
    rows, _, weight = problem(1, rows=count)
    grid = grid_for(weight, CHOICES[0])
    integers, _ = gptq_round(weight, grid, factor_hessian(Hessian(rows * np.float32(size))))
    assert np.abs(integers - grid.position(weight)).max() < 4
