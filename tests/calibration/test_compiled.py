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


@pytest.mark.parametrize("use_kernel", [True, False])
@pytest.mark.parametrize("after", [1, 7, 16, 45])
def test_channels_add_up_over_batches(use_kernel, after, monkeypatch):
    if not use_kernel:
        monkeypatch.setattr(compiled, "kernels", None)
    rng = np.random.default_rng(after)
    batches = [np.float32(rng.integers(-99, 99, (rows, 5, after))) for rows in (2, 1, 3)]
    observer = Observer({"x": 1})
    for number, array in enumerate(batches):
        observer.begin(number, {})
        observer("x", array)
    observer.freeze()
    channels, whole = observer.statistics()["x"].channels, np.concatenate(batches)
    wanted = [whole.min((0, 2)), whole.max((0, 2)), whole.sum((0, 2)), (whole**2).sum((0, 2))]
    np.testing.assert_array_equal(channels.table(), wanted)
    assert channels.count == 6 * after


@needs_kernel
def test_tables_of_different_widths_are_refused():
    with pytest.raises(ValueError, match="do not fit"):
        compiled.kernels.merge(np.zeros((4, 3)), np.zeros((4, 2), np.float32))
