import numpy as np
import pytest

from quantcli.calibration.observer import Observer, State
from quantcli.calibration.summary import HISTOGRAM_VALUES
from tests.calibration.builders import observed

ONES = np.ones(3, np.float32)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def test_lifecycle():
    observer = Observer({})
    assert observer.state is State.INITIALIZED
    with pytest.raises(RuntimeError, match="initialized cannot take values"):
        observer("t", ONES)
    observer.begin(0, {})
    observer("t", ONES)
    assert observer.state is State.CALIBRATING
    with pytest.raises(RuntimeError, match="calibrating cannot give statistics"):
        observer.statistics()
    observer.freeze()
    assert observer.state is State.FROZEN
    for update in (
        lambda: observer("t", ONES),
        lambda: observer.begin(1, {}),
        lambda: observer.absorb({}),
        observer.freeze,
    ):
        with pytest.raises(RuntimeError, match="frozen cannot"):
            update()
    assert observer.statistics()["t"].count == 3
    assert observer.state is State.QUANTIZED


def test_integers_and_empty_tensors_get_no_range():
    observer = Observer({})
    observer.begin(0, {})
    observer("ids", np.arange(3))
    observer("empty", np.zeros((0, 3), np.float32))
    observer.freeze()
    assert observer.statistics() == {}


def test_a_tensor_that_comes_twice_in_a_batch_counts_one_batch():
    tensor = observed([1, 2], [-3], [5], numbers=[4, 4, 2])
    assert tensor.extremes.tolist() == [[2, 5, 5], [4, -3, 2]]


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((5, 7), -1),
        ((2, 3, 7), -1),
        ((1, 4, 5, 6), 1),
        ((3, 4, 5), 1),
        ((3, 4, 1, 1), 1),
        ((6,), -1),
    ],
)
def test_channels_match_numpy(shape, axis):
    arrays = [normal(*shape, seed=seed) for seed in range(3)]
    tensor = observed(*arrays, axis=axis)
    rows = np.concatenate([np.moveaxis(a, axis, -1).reshape(-1, shape[axis]) for a in arrays])
    channels = tensor.channels
    assert (tensor.low, tensor.high, tensor.count) == (rows.min(), rows.max(), rows.size)
    np.testing.assert_array_equal([channels.low, channels.high], [rows.min(0), rows.max(0)])
    np.testing.assert_allclose(channels.total, rows.sum(0), atol=1e-4)
    np.testing.assert_allclose(channels.power, (rows**2).mean(0), rtol=1e-5)


def test_an_axis_that_changes_size_holds_no_channels():
    assert observed(normal(2, 3), normal(2, 4), normal(2, 3), axis=-1).channels is None
    assert observed(normal(3), axis=1).channels is None


def test_a_small_tensor_is_counted_whole():
    array = normal(1000)
    wanted = np.bincount(array.view(np.uint32) >> 16, minlength=1 << 16)
    np.testing.assert_array_equal(observed(array).histogram.dense(), wanted)


def test_a_subsample_favours_no_channel_and_keeps_the_extremes():
    array = np.tile(np.arange(1, 9, dtype=np.float32), HISTOGRAM_VALUES)
    array[1] = 1000
    tensor = observed(array)
    assert tensor.high == tensor.span[1] == 1000
    np.testing.assert_allclose(tensor.histogram.counts, [HISTOGRAM_VALUES] * 8, rtol=0.01)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("axis", [None, -1])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_values_that_are_not_finite_set_no_range(bad, axis):
    tensor = observed([[1, bad], [2, 3]], [[bad, bad]], axis=axis)
    assert (tensor.low, tensor.high, tensor.span) == (1, 3, (1, 3))
    assert (tensor.count, tensor.non_finite, tensor.batches) == (3, 3, 2)
    assert tensor.masked == np.isinf(bad)
    if axis:
        assert (tensor.channels.low.tolist(), tensor.channels.high.tolist()) == ([1, 3], [2, 3])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min])
def test_mask_values_are_extremes_but_outside_the_span(mask):
    tensor = observed([[-2, mask], [4, mask]], axis=-1)
    assert (tensor.low, tensor.masked) == (np.float32(mask), True)
    assert tensor.span == pytest.approx((-2, 4), rel=0.01)
    assert np.isfinite(tensor.channels.squares).all()


def test_large_real_values_are_no_mask():
    tensor = observed(np.linspace(-5e4, 5e4, 999))
    assert (tensor.span, tensor.masked) == ((-5e4, 5e4), False)


@pytest.mark.parametrize("shape", [(2, 3, 5), (6, 5)])
def test_padding_sets_no_range(shape):
    mask = np.array([[1, 1, 1], [1, 0, 0]])
    array = normal(2, 3, 5)
    array[mask == 0] = 99
    tensor = observed(array.reshape(shape), axis=-1, batch={"attention_mask": mask})
    assert (tensor.count, tensor.high) == (20, array[mask == 1].max())
    np.testing.assert_array_equal(tensor.channels.high, array[mask == 1].max(0))
