import numpy as np
import pytest

from quantcli.calibration import compiled
from quantcli.calibration.observer import Observer

needs_kernel = pytest.mark.skipif(compiled.kernels is None, reason="installed without a C compiler")


def observed(array, axis):
    observer = Observer({} if axis is None else {"x": axis})
    observer.begin(0, {})
    observer("x", array)
    observer.freeze()
    return observer.statistics()["x"]


def seeded_array(seed):
    """Any rank and layout; every third one has a value that is not finite, or nearly so."""
    rng = np.random.default_rng(seed)
    array = np.float32(
        rng.normal(size=rng.integers(1, 40, rng.integers(1, 5))) * 10.0 ** (seed % 5)
    )
    if seed % 3 == 0:
        array.flat[rng.integers(array.size)] = [np.nan, np.inf, -np.inf, -3e38][seed % 4]
    return (array.T if seed % 2 else array), [None, -1, array.ndim // 2][seed // 3 % 3]


@needs_kernel
@pytest.mark.parametrize("seed", range(36))
def test_the_kernel_and_numpy_agree(seed, monkeypatch):
    array, axis = seeded_array(seed)
    found = observed(array, axis)
    monkeypatch.setattr(compiled, "kernels", None)
    wanted = observed(array, axis)
    finite = array[np.isfinite(array)]
    assert (found.low, found.high) == (wanted.low, wanted.high) == (finite.min(), finite.max())
    assert (found.count, found.non_finite) == (finite.size, array.size - finite.size)
    np.testing.assert_array_equal(found.histogram.dense(), wanted.histogram.dense())
    assert (found.channels is None) == (wanted.channels is None) == (axis is None)
    if axis is not None:
        np.testing.assert_array_equal(found.channels.low, wanted.channels.low)
        np.testing.assert_array_equal(found.channels.high, wanted.channels.high)
        np.testing.assert_allclose(found.channels.power, wanted.channels.power, rtol=1e-3)
        slack = 1e-4 * np.sqrt(wanted.channels.squares.max())
        np.testing.assert_allclose(found.channels.total, wanted.channels.total, atol=slack)


@needs_kernel
@pytest.mark.parametrize(
    ("after", "channels", "keys"), [(5, 3, 12), (4, 2, 12), (4, 3, 13), (0, 3, 12)]
)
def test_buffers_that_do_not_fit_are_refused(after, channels, keys):
    values, table = np.zeros(12, np.float32), np.empty((4, channels), np.float32)
    with pytest.raises(ValueError, match="do not fit"):
        compiled.kernels.scan(values, after, table, 1, np.empty(keys, np.uint16))
