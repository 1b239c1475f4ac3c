import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from quantcli.errors import InputError
from tests.data.builders import graph, quick, read

TOKENS = "int64[batch,seq] input_ids, int64[batch,seq] attention_mask"
DECODER = (
    "int64[batch,seq] input_ids, int64[batch,total] attention_mask, "
    "float[batch,2,past,4] past_key, int64[batch,seq] position_ids"
)


def shapes(model, count=1, **options):
    return [[a.shape for a in b.values()] for b in read(None, model, random=count, **options)]


@pytest.mark.parametrize(
    ("model", "options", "expected"),
    [
        ("float[n,3,h,w] x", {}, [(1, 3, 224, 224)]),
        ("float[n,4,h,w] latent", {}, [(1, 4, 32, 32)]),
        ("float[n,h,w,3] x", {"image_size": (8, 9), "batch_size": 2}, [(2, 8, 9, 3)]),
        ("float[n,t] input_values", {}, [(1, 16000)]),
        (TOKENS, {}, [(1, 128)] * 2),
        (TOKENS, {"shape": {"seq": "7"}}, [(1, 7)] * 2),
        ("float[?,?] a, float[?,?] b", {"shape": {"a": "2x5"}}, [(2, 5)] * 2),
        ('float[1,t] a, float[1,"2*t + 1"] b', {"shape": {"t": "4"}}, [(1, 4), (1, 9)]),
        (DECODER, {}, [(1, 128), (1, 128), (1, 2, 0, 4), (1, 128)]),
    ],
)
def test_sizes(model, options, expected):
    assert shapes(model, **options) == [expected]


def test_a_range_varies_and_the_inputs_agree():
    drawn = shapes(TOKENS, 40, shape={"input_ids": "2x3:5"})
    assert all(ids == mask for ids, mask in drawn)
    assert {ids for ids, _ in drawn} == {(2, 3), (2, 4), (2, 5)}


def test_mask_and_positions_follow_the_cache():
    (batch,) = read(None, DECODER, random=1, shape={"seq": "2", "past": "5"})
    assert batch["attention_mask"].tolist() == [[1] * 7]
    assert batch["position_ids"].tolist() == [[5, 6]]


def test_a_table_of_positions_caps_the_length():
    text = """g (int64[n,seq] input_ids) => (y) {
        s = Shape(input_ids) e = Gather(s, one) p = Range(zero, e, one) y = Gather(table, p) }"""
    model = graph(text, zero=np.int64(0), one=np.int64(1), table=np.ones((40, 2), np.float32))
    assert shapes(model) == [[(1, 40)]]


def test_a_weight_sets_a_free_width():
    model = graph("g (float[n,k] x) => (y) { y = MatMul(x, w) }", w=np.ones((6, 2), np.float32))
    assert shapes(model) == [[(1, 6)]]


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ({"z": "1"}, "no such input or dimension"),
        ({"a": "1"}, "has 1 dimension"),
        ({"a": "1x4"}, "fixes axis 1 at 3"),
        ({"a": "1x3", "b": "2"}, "a second size"),
        ({"b": "5:2"}, "not a size or a rising range"),
    ],
)
def test_bad_shapes(shape, cause):
    with pytest.raises(InputError, match=cause):
        shapes("float[n,3] a, float[n] b", shape=shape)


@quick
@given(st.text("129x:,- X²", min_size=1, max_size=5))
def test_any_shape_text_is_used_or_refused(text):
    try:
        assert len(shapes("float[a,b] x", shape={"x": text})[0][0]) == 2
    except InputError as error:
        assert "--shape" in str(error)
