"""Sampled rows times a layer's matrix must give what the real operator gives."""

import numpy as np
import pytest

from quantcli.calibration.samples import Samples, sample_patches, window_of
from quantcli.graph.layers import find_layers
from quantcli.graph.signature import Signature
from tests.graphs import build, prepared, session, weight

CONVOLUTIONS = [
    ("group = 1", (6, 4, 3, 3)),
    ("pads = [1, 0, 2, 1], strides = [2, 1]", (6, 4, 3, 2)),
    ("dilations = [2, 3], pads = [2, 2, 2, 2]", (6, 4, 3, 3)),
    ('auto_pad = "SAME_UPPER", strides = [2, 2]', (6, 4, 2, 3)),
    ('auto_pad = "SAME_LOWER", strides = [2, 2]', (6, 4, 2, 3)),
    ('auto_pad = "VALID"', (6, 4, 1, 1)),
    ("group = 2", (6, 2, 3, 3)),
    ("group = 4, pads = [1, 1, 1, 1]", (4, 1, 3, 3)),
    ("pads = [2, 0]", (6, 4, 3)),
    ("strides = [1, 2, 3]", (6, 4, 2, 2, 2)),
]
LINEAR = (
    "(float[n,s,4] x) => (float[n,s,3] y, float[n,s,3] z) { y = MatMul(x, v) z = MatMul(x, w) }"
)


def convolution(attributes, shape):
    """The layer, an input, and the real output with a row for each position."""
    x = weight(2, 4, *(7, 8, 5)[: len(shape) - 2])
    rank = ",".join("?" * x.ndim)
    model = build(
        f"(float[{rank}] x) => (float[{rank}] y) {{ y = Conv <{attributes}> (x, w) }}", w=shape
    )
    (y,) = session(model).run(None, {"x": x})
    return find_layers(prepared(model))[0], x, np.moveaxis(y, 1, -1).reshape(-1, shape[0])


def sampled(layers, arrays, batch=None, limit=1e9, seed=0):
    samples = Samples(layers, len(arrays), limit, seed)
    for array in arrays:
        samples.begin(Signature().padding(batch or {}))
        samples("x", array)
    return samples


@pytest.fixture(scope="module")
def linear():
    return find_layers(prepared(build(LINEAR, v=(4, 3), w=(4, 3))))


@pytest.mark.parametrize(("attributes", "shape"), CONVOLUTIONS)
def test_rows_reproduce_the_convolution(attributes, shape):
    layer, x, wanted = convolution(attributes, shape)
    patches = sample_patches(x, window_of(layer), 10**6, np.random.default_rng(0))
    exact = patches.reshape(len(wanted), layer.groups, -1).transpose(1, 0, 2)
    for rows, tolerance in ((exact, 1e-5), (sampled([layer], [x]).rows(layer), 2e-3)):
        np.testing.assert_allclose(np.hstack(rows @ layer.matrix()), wanted, atol=tolerance)


def test_a_few_patches_are_distinct_real_ones():
    layer, x, _ = convolution(*CONVOLUTIONS[0])
    few, every = (
        {row.tobytes() for row in sample_patches(x, window_of(layer), n, np.random.default_rng(0))}
        for n in (9, 10**6)
    )
    assert len(few) == 9
    assert few < every


def test_padding_and_nan_are_left_out_and_readers_share_rows(linear):
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    x[0, 1, 2] = np.nan
    samples = sampled(linear, [x], {"attention_mask": np.array([[1, 1, 1], [1, 0, 0]])})
    np.testing.assert_array_equal(samples.rows(linear[0]), [[x[0, 0], x[0, 2], x[1, 0]]])
    assert samples.source(linear[0]) == samples.source(linear[1]) is not None


def test_the_limit_is_shared_evenly_among_batches(linear):
    arrays = [np.full((2, 50, 4), value, np.float32) for value in range(4)]
    rows = sampled(linear, arrays, limit=40 * 4 * 2).rows(linear[0])
    assert np.bincount(rows[0, :, 0].astype(int)).tolist() == [10] * 4


def test_the_seed_decides_the_sample(linear):
    a, b, c = (
        sampled(linear, [weight(2, 50, 4)], limit=80, seed=seed).rows(linear[0]).tobytes()
        for seed in (0, 0, 1)
    )
    assert a == b != c
