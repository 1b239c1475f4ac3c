"""Fixed draws for random operators."""

import numpy as np
import pytest

from quantcli.graph.draws import with_fixed_draws
from quantcli.runtimes.ort import OnnxRuntime
from tests.graphs import build, prepared


def noise(*shape):
    dimensions = ",".join("abcde"[: len(shape)])
    model = build(f"(float[{dimensions}] x) => (float[] y) {{ y = RandomNormalLike(x) }}")
    session = OnnxRuntime("model").open(with_fixed_draws(prepared(model)))
    return session.run({"x": np.zeros(shape, np.float32)})["y"]


@pytest.mark.parametrize("shape", [(4000,), (1, 48, 90), (2, 3, 4, 9, 20)])
def test_a_longer_tensor_starts_with_the_same_normal_draws(shape):
    short, longer = noise(*shape), noise(*shape[:-1], shape[-1] + 1)
    np.testing.assert_array_equal(short, longer[..., :-1])
    assert (short.mean(), short.std()) == pytest.approx((0, 1), abs=0.06)
    assert len(np.unique(short)) > 0.9 * short.size


def test_an_empty_tensor_gets_no_draws():
    assert noise(2, 0, 3).shape == (2, 0, 3)
