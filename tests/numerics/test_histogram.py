import numpy as np
import pytest

from quantcli.numerics.histogram import BINS, Histogram, bin_keys


def histogram(values):
    return Histogram.from_dense(np.bincount(bin_keys(np.asarray(values)), minlength=BINS))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_keys_are_the_top_bits_of_a_float32(dtype):
    keys = bin_keys(np.array([0, -0.0, 1, -2, 1.5, np.inf, -np.inf], dtype))
    assert keys.tolist() == [0, 0x8000, 0x3F80, 0xC000, 0x3FC0, 0x7F80, 0xFF80]


def test_points_are_finite_sorted_and_exact_at_zero():
    centres, counts = histogram([np.nan, np.inf, 2, 0, -1, 2, -np.inf]).points()
    assert centres.tolist() == [-1 - 2**-8, 0, 2 + 2**-7]
    assert counts.tolist() == [1, 1, 2]


def test_a_centre_is_within_half_a_percent_of_its_values():
    rng = np.random.default_rng(0)
    values = np.float32(rng.normal(size=2000) * 10 ** rng.uniform(-30, 30, 2000))
    centres, counts = histogram(values).points()
    np.testing.assert_allclose(np.repeat(centres, counts.astype(int)), np.sort(values), rtol=0.004)


def test_histograms_merge_by_addition():
    values = np.random.default_rng(0).normal(size=1000)
    merged = histogram(values[300:]) + histogram(values[:300])
    np.testing.assert_array_equal(merged.dense(), histogram(values).dense())
