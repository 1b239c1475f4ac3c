"""A classifier's token is picked before the layers that treat each token alone."""

import numpy as np
import pytest

import quantcli
from quantcli.graph.layers import find_layers
from tests.graphs import as_proto, batches, build, on_integers, prepared, run, saved

BODY = """{
    [first] h = MatMul(x, w) mixed = Softmax <axis = 1> (h)
    [last] p = MatMul(mixed, v) s = Add(p, b) r = Add(s, h) shifted = Add(r, shared)
    n = LayerNormalization(shifted, b) y = Gather <axis = 1> (n, place)
}"""
INPUTS = "(float[n,t,8] x, float[n,1,8] shared)"


def network(place=0, outputs="float[n,8] y"):
    text = f"{INPUTS} => ({outputs}) {BODY}"
    return build(text, w=(8, 8), v=(8, 8), b=(8,), place=np.int64(place))


def tokens_read(model):
    return {layer.name: layer.input.shape[1] for layer in find_layers(prepared(model))}


@pytest.mark.parametrize("place", [0, -1])
def test_the_last_layer_computes_one_token(place):
    model = network(place)
    assert tokens_read(model) == {"first": "t", "last": 1}
    data = batches(model, t=5)
    np.testing.assert_allclose(run(as_proto(prepared(model)), data), run(model, data), atol=1e-6)


@pytest.mark.parametrize("model", [network(2), network(0, "float[n,8] y, float[n,t,8] r")])
def test_tokens_that_are_needed_stay(model):
    assert tokens_read(model)["last"] == "t"


def test_statistics_of_every_token_still_give_ranges(tmp_path):
    model, file = network(), tmp_path / "all.qcal"
    quantcli.calibrate(saved(model), batches(model), file, quantcli.Config(without=["folding"]))
    result = on_integers(model, [], calibration=file)
    assert result.precisions == {"first": "int8", "last": "int8"}
    assert result.sqnr() > 30
