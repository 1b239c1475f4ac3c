import numpy as np
import pytest

from quantcli.algorithms.adaround import Reconstruction, refine
from quantcli.numerics.formats import INT8, Scheme
from quantcli.numerics.gradients import Clip, HardSwish

ACTIVATIONS = [Clip(), Clip(0), Clip(0, 6), HardSwish()]


def layer(activation, rows=4000):
    rng = np.random.default_rng(0)
    inputs = np.maximum(rng.normal(size=(1, rows, 6)) @ rng.normal(size=(6, 32)), 0)
    weight, bias = rng.normal(size=(1, 32, 16)) / 3, rng.normal(size=(1, 1, 16))
    inputs, weight, bias = map(np.float32, (inputs, weight, bias))
    wanted = activation.forward(inputs @ weight + bias)
    return weight, Reconstruction(inputs, wanted, bias, activation)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_the_gradient_matches_finite_differences(activation):
    weight, problem = layer(activation, rows=50)
    rng, rows = np.random.default_rng(1), np.arange(50)
    point = weight + rng.normal(size=weight.shape) / 10
    direction = rng.normal(size=weight.shape) * 1e-7
    change = (
        problem.errors(point + direction, rows) - problem.errors(point - direction, rows)
    ).sum()
    assert (problem.gradient(point, rows) * direction).sum() == pytest.approx(change / 4, rel=1e-3)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_learned_rounding_beats_nearest_on_other_rows(activation):
    weight, whole = layer(activation)
    problem = Reconstruction(whole.rows[:, :2000], whole.wanted[:, :2000], whole.bias, activation)
    grid = Scheme(INT8, "pairs").fit(weight, 1)
    nearest, others = grid.nearest(weight), np.arange(2000, 4000)
    learned = refine(nearest, grid.position(weight), grid, problem, seed=0)
    before, after = (whole.errors(grid.values(q), others).sum() for q in (nearest, learned))
    assert after < 0.5 * before
    assert np.abs(learned - grid.position(weight)).max() < 2
    assert np.abs(learned[:, ::2] + learned[:, 1::2]).max() <= 128
