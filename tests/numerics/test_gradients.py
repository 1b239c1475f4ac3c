import numpy as np
import pytest

from quantcli.numerics.gradients import Clip, HardSwish, clip_gradient

ACTIVATIONS = [Clip(), Clip(0), Clip(0, 6), HardSwish()]


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=["none", "relu", "relu6", "hard swish"])
def test_gradients_match_finite_differences(activation):
    x, incoming = np.random.default_rng(0).normal(size=(2, 400)) * 4
    slope = (activation.forward(x + 1e-6) - activation.forward(x - 1e-6)) / 2e-6
    found = activation.backward(x, activation.forward(x), incoming)
    np.testing.assert_allclose(found, slope * incoming, atol=1e-6)


def test_relu6_passes_nothing_at_its_bounds():
    found = clip_gradient(np.float32([0, 0.1, 5.9, 6]), np.float32([1, 2, 3, 4]), 0, 6)
    assert found.tolist() == [0, 2, 3, 0]


def test_hard_swish_values():
    assert HardSwish().forward(np.float32([-4, -1.5, 0, 3, 5])).tolist() == [0, -0.375, 0, 3, 5]


@pytest.mark.parametrize("activation", ACTIVATIONS[2:])
def test_shapes_must_match(activation):
    with pytest.raises(ValueError, match="shape"):
        activation.backward(np.ones((2, 3)), np.ones((2, 3)), np.ones(3))
