import numpy as np
import pytest

from quantcli import Config
from quantcli.calibration.ranges import METHODS, choose_range
from tests.calibration.builders import observed

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=(20, 10_000)).astype(np.float32)
LAPLACE = RNG.laplace(size=(20, 10_000)).astype(np.float32)


def chosen(method, arrays, **settings):
    return choose_range(observed(*arrays), method, Config(**settings))


def squared_error(values, low, high):
    step = (high - low) / 255
    return np.mean((np.round(values.clip(low, high) / step) * step - values) ** 2)


def test_minmax_is_exact():
    assert chosen("minmax", NORMAL) == (NORMAL.min(), NORMAL.max())


def test_moving_average_starts_at_the_first_batch():
    assert chosen("moving-average", [[0, 1], [0, 1], [0, 127]]) == pytest.approx((0, 2.26))
    assert chosen("moving-average", [[-4, 1], [0, 3]], averaging_constant=0.5) == (-2, 2)


def test_moving_average_follows_the_batches_numbers():
    tensor = observed([127], [1], [1], numbers=[2, 0, 1])
    assert choose_range(tensor, "moving-average", Config())[1] == pytest.approx(2.26)


@pytest.mark.parametrize("percentile", [90, 99, 99.9, 100])
def test_percentile_matches_numpy_within_a_bin(percentile):
    wanted = np.percentile(NORMAL, [100 - percentile, percentile])
    assert chosen("percentile", NORMAL, percentile=percentile) == pytest.approx(wanted, rel=0.008)


@pytest.mark.parametrize("values", [NORMAL, LAPLACE, np.maximum(LAPLACE, 0)])
def test_mse_is_as_good_as_a_search_over_the_values(values):
    shares = np.linspace(0.5, 1, 8)
    spans = {(values.min() * a, values.max() * b) for a in shares for b in shares}
    best = min(squared_error(values, *span) for span in spans)
    assert squared_error(values, *chosen("mse", values)) <= best * 1.02


def test_entropy_drops_an_outlier_and_keeps_the_bulk():
    low, high = chosen("entropy", [*NORMAL, [100]])
    assert -5 < low < -3 < 3 < high < 20


def test_entropy_keeps_all_of_a_uniform_tensor():
    values = np.random.default_rng(1).uniform(-3, 3, (10, 10_000))
    assert chosen("entropy", values) == pytest.approx((-3, 3), rel=0.01)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("method", METHODS)
class TestEveryMethod:
    @pytest.mark.parametrize("value", [0, 1, -2.5, 1e-30, 3e38])
    def test_a_constant_is_kept(self, method, value):
        assert chosen(method, [np.full(100, value)]) == pytest.approx((value, value), rel=1e-6)

    @pytest.mark.parametrize("bad", [np.nan, -np.inf, -1e9, np.finfo(np.float32).min])
    def test_masks_and_nan_set_no_range(self, method, bad):
        values = np.concatenate([NORMAL[0], np.full(3000, bad)])
        low, high = chosen(method, [values])
        assert NORMAL[0].min() * 1.01 <= low < -2 < 2 < high <= NORMAL[0].max()

    def test_the_range_stops_where_readers_stop_caring(self, method):
        low, high = choose_range(observed(NORMAL[0] * 20), method, Config(), (-6, 6))
        assert (low, high) == pytest.approx((-6, 6), abs=0.1)
