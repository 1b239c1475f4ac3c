import functools
import operator

import numpy as np
import pytest

from quantcli.data.split import batch_digest
from tests.calibration.builders import assert_same, observed, random_statistics


@pytest.mark.parametrize("seed", range(40))
def test_any_split_adds_up_to_the_whole_in_any_order_and_grouping(seed):
    rng = np.random.default_rng(seed)
    owners = rng.integers(4, size=rng.integers(1, 9))
    parts = [random_statistics(seed, np.flatnonzero(owners == p).tolist()) for p in range(4)]
    whole = random_statistics(seed, range(len(owners)))
    a, b, c, d = (parts[index] for index in rng.permutation(4))
    assert_same(functools.reduce(operator.add, parts), whole)
    assert_same((a + b) + (c + d), whole)


def test_rescaled_extremes_are_those_of_the_rescaled_values():
    values, divisor = np.array([[1, -8], [3, 6]]), np.array([0.5, 4])
    tensor = observed(values, axis=-1).rescaled(divisor)
    assert tensor.span == (-2, 6)
    np.testing.assert_allclose(tensor.channels.power, ((values / divisor) ** 2).mean(0))


def test_a_digest_goes_by_content_and_not_by_layout():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert batch_digest({"a": x, "b": x}) == batch_digest({"b": np.asfortranarray(x), "a": x})
    others = [x, x + 1, x.reshape(3, 2), x.view(np.int32), [x, x], np.array(["x"], object)]
    assert len({batch_digest({name: value}) for value in others for name in "ab"}) == 12


def test_the_digest_never_changes():
    assert batch_digest({"x": np.arange(3, dtype=np.float32)}) == "872b428f6d2fccb39549a208389d2641"
