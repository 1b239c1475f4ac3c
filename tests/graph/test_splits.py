"""A convolution whose channels are split becomes one for each part, with the same results."""

import numpy as np
import pytest

from tests.graphs import as_proto, batches, build, on_integers, operators, prepared, run

SILU = "g = Sigmoid(a) h = Mul(a, g)"
UNEVEN = "p, q = Split <axis = 1> (h, sizes)"


def splitting(activation=SILU, split=UNEVEN, more_outputs="", opset=17, kernel=1, sizes=(32, 16)):
    text = f"""(float[n,8,4,4] x) => (float[] y, float[] z{more_outputs}) {{
        [wide] a = Conv(x, w, b) {activation} {split} y = Neg(p) z = Neg(q) }}"""
    weights = {"w": (sum(sizes), 8, kernel, kernel), "b": (sum(sizes),), "sizes": list(sizes)}
    return build(text, opset, low=0.0, high=0.5, **weights)


@pytest.mark.parametrize(
    ("parts", "convolutions"),
    [
        ({}, 2),
        ({"activation": "h = Clip(a, low, high)"}, 2),
        ({"activation": "", "split": UNEVEN.replace("(h", "(a")}, 2),
        ({"split": "p, q = Split <axis = -3, num_outputs = 2> (h)", "opset": 18, "sizes": [32]}, 2),
        ({"split": "p, q = Split <axis = 2> (h)", "sizes": [32]}, 1),
        ({"activation": "h = Softmax <axis = 1> (a)"}, 1),
        ({"more_outputs": ", float[] h"}, 1),
        ({"more_outputs": ", float[] g"}, 1),
        ({"sizes": (40, 8)}, 1),
        ({"kernel": 3}, 1),
    ],
)
def test_each_part_gets_a_convolution_where_nothing_else_needs_the_whole(parts, convolutions):
    model = splitting(**parts)
    written, data = as_proto(prepared(model)), batches(model)
    assert operators(written)["Conv"] == convolutions
    for wanted, found in zip(run(model, data), run(written, data), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_the_parts_answer_to_the_name_of_the_whole():
    result = on_integers(splitting(), exclude=["^wide$"])
    assert result.precisions == {"wide_from_0": "float32", "wide_from_32": "float32"}
