import numpy as np
import pytest

from quantcli.algorithms.clipping import best_range
from quantcli.calibration.samples import Samples
from quantcli.graph.layers import find_layers
from quantcli.graph.signature import Padding
from tests.graphs import build, prepared, weight


def chosen(outlier_weight):
    """Channel 0 is 40 in a few rows, and the rest are within about 4."""
    w = weight(16, 8)
    w[0] *= outlier_weight
    layers = find_layers(
        prepared(build("(float[n,16] x) => (float[n,8] y) {y = MatMul(x, w)}", w=w))
    )
    x = np.float32(np.random.default_rng(0).normal(size=(4000, 16)))
    x[::100, 0] = 40
    samples = Samples(layers, batches=1, limit=1e9, seed=0)
    samples.begin(Padding())
    samples("x", x)
    return best_range((float(x.min()), 40.0), 255, layers, samples, seed=0)


def test_outliers_that_the_output_depends_on_are_kept():
    assert chosen(1)[1] == pytest.approx(40)


def test_outliers_that_the_layer_ignores_are_clipped():
    low, high = chosen(0)
    assert high == pytest.approx(10) and low < -3
