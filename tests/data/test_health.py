import numpy as np
import pytest

from quantcli.data.health import Health

VARIED = np.arange(40.0).reshape(20, 2)


@pytest.mark.parametrize(
    ("batch", "expected"),
    [
        ({"x": VARIED}, []),
        ({"ids": VARIED.astype(int), "types": np.zeros((20, 2), int)}, []),
        ({"x": VARIED, "mask": np.full((20, 2), -np.inf)}, []),
        ({"x": VARIED * 0 + 7}, ["'x' is 7 everywhere"]),
        ({"x": np.where(VARIED == 3, np.nan, VARIED)}, ["NaN or infinity, first in a.npz"]),
        ({"x": VARIED[:3]}, ["Only 3 sample"]),
    ],
)
def test_warnings(batch, expected):
    health = Health()
    health.see(batch, "a.npz")
    for words, warning in zip(expected, health.warnings(), strict=True):
        assert words in warning
