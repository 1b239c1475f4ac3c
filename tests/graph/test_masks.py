import numpy as np
import pytest

from quantcli.graph.draws import with_fixed_draws
from quantcli.graph.signature import Signature
from tests.graphs import as_proto, batches, build, prepared, run

MASK = np.array([[1, 1, 0], [1, 0, 0]])
ATTENTION = """(float[n,t,4] x, float[n,s,4] memory, int64[n,s] {mask}) => (float[n,t,4] y) {{
    f = Cast<to=1>({mask}) u = Unsqueeze(f, axis) q = MatMul({queries}, w) k = MatMul(memory, w)
    kt = Transpose<perm=[0,2,1]>(k) scores = MatMul(q, kt) {masking}
    p = Softmax(masked) y = MatMul(p, k)
}}"""
ADDED = "i = Sub(one, u) b = Mul(i, huge) masked = Add(scores, b)"


def padding(masking, mask="attention_mask", queries="memory"):
    text = ATTENTION.format(mask=mask, queries=queries, masking=masking)
    model = prepared(build(text, w=(4, 4), axis=[1], one=1.0, zero=0.0, huge=-np.inf), fold=False)
    return Signature(model).padding({mask: MASK})


@pytest.mark.parametrize("name", ["attention_mask", "padding_mask", "mask"])
@pytest.mark.parametrize(
    ("masking", "token"),
    [
        (ADDED, 1),
        ("b = Mul(u, huge) masked = Add(scores, b)", 0),
        ("c = Cast<to=9>(u) masked = Where(c, huge, scores)", 0),
        ("c = Equal(u, zero) masked = Where(c, huge, scores)", 1),
        ("c = Cast<to=9>(u) d = Not(c) b = Where(d, zero, huge) masked = Add(scores, b)", 0),
    ],
)
def test_the_graph_says_which_value_is_padding(name, masking, token):
    np.testing.assert_array_equal(padding(masking, name).real("y"), token == MASK)


@pytest.mark.parametrize("name", ["encoder_attention_mask", "attention_mask"])
def test_an_encoders_mask_covers_its_keys_and_no_decoder_position(name):
    found = padding(ADDED, name, queries="x")
    covered = [k for k in ("x", "q", "memory", "k", "p", "y") if found.real(k) is not None]
    assert covered == ["memory", "k"]


@pytest.mark.parametrize(
    "draw",
    ["RandomNormalLike<scale=2.0>(x)", "RandomUniform<shape=[60,50], low=-3.46, high=3.46>()"],
)
def test_fixed_draws_repeat_and_keep_their_distribution(draw):
    model = build(f"(float[60,50] x) => (float[60,50] y) {{ y = {draw} }}")
    fixed = as_proto(with_fixed_draws(prepared(model)))
    first, second = run(fixed, batches(model, 2))[0].reshape(2, -1)
    np.testing.assert_array_equal(first, second)
    assert (first.mean(), first.std()) == pytest.approx((0, 2), abs=0.15)
