import numpy as np
import pytest

from quantcli.numerics.grid import Grid, channel_grid, channel_steps, reciprocal


def rounded(weight, limit):
    grid = channel_grid(channel_steps(weight, limit), weight.shape[1], limit)
    return grid, grid.nearest(weight)


@pytest.mark.parametrize(
    ("limit", "column", "integers"),
    [
        ("full", [1, 1, -0.25], [127, 127, -32]),
        ("reduce_range", [1, -1, -0.25], [64, -64, -16]),
        ("pairs", [1, 1, -0.25], [64, 64, -16]),
        ("pairs", [1, -1, 1], [127, -127, 127]),
        ("pairs", [-3, -1, 0, 3], [-96, -32, 0, 96]),
        ("pairs", [2], [127]),
    ],
)
def test_limits(limit, column, integers):
    assert rounded(np.float32(column).reshape(1, -1, 1), limit)[1].ravel().tolist() == integers


@pytest.mark.parametrize("inputs", [1, 2, 7, 64])
def test_no_pair_passes_its_limit_and_no_value_strays_a_step(inputs):
    weight = np.random.default_rng(inputs).normal(size=(3, inputs, 200)).astype(np.float32)
    grid, integers = rounded(weight, "pairs")
    pairs = integers[:, : inputs // 2 * 2].reshape(3, -1, 2, 200).sum(2)
    assert np.abs(pairs).max(initial=0) <= 128
    assert np.abs(integers).max() <= 127
    assert (np.abs(grid.values(integers) - weight) <= grid.scale * 1.001).all()


def test_a_pair_that_both_round_up_is_pulled_back():
    grid = channel_grid(np.ones((1, 1, 1)), 2, "pairs")
    assert grid.legal(np.float32([[[100], [29]]])).ravel().tolist() == [100, 28]


@pytest.mark.parametrize(("live", "scale"), [(127, 1), (0, 1), (254, 2)])
def test_a_dead_channel_gets_a_usable_scale(live, scale):
    grid, integers = rounded(np.float32([[[0, live]]]), "full")
    assert grid.scale.ravel().tolist() == [scale, scale]
    assert integers[0, 0, 0] == 0


def test_each_block_has_its_own_scale_and_zero():
    grid = Grid(np.float32([[[1], [10]]]), np.float32([[[0], [8]]]), 2, 0, 15)
    integers = grid.nearest(np.float32([[[3], [20], [-31]]]))
    assert integers.ravel().tolist() == [3, 15, 5]
    assert grid.values(integers).ravel().tolist() == [3, 15, -30]


def test_what_has_no_finite_reciprocal_gets_zero():
    assert reciprocal(np.float32([4, 0, 1e-45])).tolist() == [0.25, 0, 0]
