"""The part of a residual branch that a ReLU erases takes none of its range."""

import numpy as np

from tests.graphs import batches, build, quantized

TEXT = """(float[n,16,8,8] x) => (float[n,16,8,8] y) {
    a = Conv(x, w) skip = Relu(a) branch = Conv(skip, v, b) s = Add(branch, skip) r = Relu(s)
    y = Conv(r, w)
}"""


def test_a_negative_tail_is_clipped_at_the_size_of_the_skip():
    bias = np.float32([-60] + [0] * 15)
    model = build(TEXT, w=(16, 16, 1, 1), v=(16, 16, 1, 1), b=bias)
    settings = {"placement": "all", "without": ["guard", "equalization"]}
    result = quantized(model, batches(model, 16), **settings)
    tensors = result.report["tensors"]
    assert tensors["branch"]["min"] < -60
    assert -1.1 * tensors["skip"]["max"] < tensors["branch"]["range"][0] < 0
    plain = quantized(model, result.data, **settings | {"method": "mse"})
    assert result.sqnr() > plain.sqnr() + 6
