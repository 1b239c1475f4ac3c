"""Weights in float64, among a loop's variables, or computed; and how they are counted."""

import numpy as np
import pytest

from quantcli.evaluation.layers import describe_layers
from quantcli.graph.load import load_model
from tests.graphs import as_proto, batches, build, on_integers, prepared, run, sqnr, weight

LOOP = """(float[n,16] x) => (float[n,16] y, float[3,n,16] steps{more}) {{
    kernel = Transpose(w)
    same, y, drifted, steps = Loop(three, go, kernel, x, v) <body = body (
        int64 i, bool c, float[16,16] k, float[n,16] h, float[16,16] d
    ) => (bool c2, float[16,16] k2, float[n,16] h2, float[16,16] d2, float[n,16] step) {{
        c2 = Identity(c)  k1 = Identity(k)  k2 = Identity(k1)  d2 = Neg(d)
        [cell] a = MatMul(h, k)  b = MatMul(a, d)  h2 = Tanh(b)  step = Identity(a)
    }}>
}}"""
SCAN = """(float[3,n,16] x) => (float[3,n,16] y) {
    unused, y = Scan(w, x) <num_scan_inputs = 1, body = body (float[16,16] k, float[n,16] row)
        => (float[16,16] k2, float[n,16] h) { k2 = Identity(k)  [cell] h = MatMul(row, k) }>
}"""
DOUBLE = """(double[n,16] x) => (double[n,8] y, double[n,16] hidden) {
    centred = Sub(x, epoch)  [first] a = MatMul(centred, w)  b = Add(a, bias)  hidden = Relu(b)
    t = Transpose(v)  [second] c = MatMul(hidden, t)  y = Add(c, epoch)
}"""
EPOCH = np.float64(1.7e9)  # where float32 has steps of 128


def loop(more=""):
    return build(LOOP.format(more=more), w=(16, 16), v=(16, 16), three=np.int64(3), go=np.True_)


def double():
    shapes = {"w": (16, 16), "bias": (16,), "v": (8, 16)}
    weights = {name: np.float64(weight(*shape)) for name, shape in shapes.items()}
    return build(DOUBLE, **weights, epoch=EPOCH)


@pytest.mark.parametrize(
    "model", [loop(), loop(", float[16,16] same"), build(SCAN, w=(16, 16))], ids=range(3)
)
def test_a_loop_variable_that_never_changes_is_a_weight(model):
    data = batches(model)
    assert sqnr(run(model, data), run(as_proto(prepared(model)), data)) > 100
    result = on_integers(model, data)
    assert [(name.rpartition("/")[2], kind) for name, kind in result.precisions.items()] == [
        ("cell", "int8")
    ]
    assert result.sqnr() > 25


@pytest.mark.parametrize("mode", ["static", "dynamic", "weights"])
def test_float64_layers_are_quantized_and_what_surrounds_them_stays_exact(mode):
    data = [{"x": batch["x"] + EPOCH} for batch in batches(double(), n=16)]
    result = on_integers(double(), data, mode=mode)
    assert all(result.precisions[name].startswith("int8") for name in ("first", "second"))
    (y, hidden), (wanted_y, wanted_hidden) = run(result.path, data), run(result.source, data)
    assert y.dtype == hidden.dtype == np.float64
    assert sqnr([wanted_y - EPOCH, wanted_hidden], [y - EPOCH, hidden]) > 30
    assert not [a for a in result.stored.values() if a.dtype.kind == "f" and a.size > 64]


COUNTED = {
    "a table and a list of settings": (
        1,
        build(
            """(int64[n] ids) => (float[n,32] y) {
                e = Gather(table, ids)  g = Gather(gains, ids)  y = Mul(e, g) }""",
            table=(16, 32),
            gains=(16, 1),
        ),
    ),
    "both weights of an LSTM": (
        2,
        build(
            "(float[t,n,8] x) => (float[t,1,n,64] y) { y = LSTM<hidden_size=64>(x, w, r) }",
            w=(1, 256, 8),
            r=(1, 256, 64),
        ),
    ),
    "a computed weight": (
        1,
        build(
            """(float[n,16] x) => (float[n,16] y) {
                change = MatMul(a, b)  sum = Add(change, w)  y = MatMul(x, sum) }""",
            a=(16, 2),
            b=(2, 16),
            w=(16, 16),
        ),
    ),
    "each call of a function": (
        2,
        build(
            """(float[n,16] x) => (float[n,16] y) { h = local.Dense(x, w)  y = local.Dense(h, v) }
            <domain: "local", opset_import: ["": 17]> Dense (a, k) => (b) { b = MatMul(a, k) }""",
            w=(16, 16),
            v=(16, 16),
        ),
    ),
    "a loop's weight": (1, loop()),
}


@pytest.mark.parametrize("name", COUNTED)
def test_quantize_and_inspect_count_the_same_layers(name):
    count, model = COUNTED[name]
    result = on_integers(model)
    source, written = (
        describe_layers(load_model(path).model, None) for path in (result.source, result.path)
    )
    assert len(source) == len(result.report["layers"]) == count
    assert [x["precision"] for x in written] == [x["precision"] for x in result.report["layers"]]
