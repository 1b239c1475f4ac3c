import numpy as np
import pytest

from quantcli.graph.flow import activation_of, channel_axes, connectors, sensitive_range
from quantcli.graph.layers import find_layers
from quantcli.numerics.gradients import Clip
from tests.graphs import build, prepared, run, weight


def graph(body, shape="", **constants):
    return build(f"(float[{shape}] x) => (float[] y) {{ {body} }}", **constants)


@pytest.mark.parametrize(
    ("body", "shape", "found"),
    [
        ("y = Conv <group = 2> (x, w)", (6, 4, 3, 3), [("conv", 6, 36)]),
        ("y = MatMul(x, w)", (5, 3), [("linear", 3, 5)]),
        ("y = Gemm <transB = 1> (x, w)", (5, 3), [("linear", 5, 3)]),
        ("t = Transpose(w) y = MatMul(x, t)", (5, 3), [("linear", 5, 3)]),
        ("y = MatMul(w, x)", (5, 3), [("stored", 5, 3)]),
        ("y = ConvTranspose(x, w)", (6, 4, 3, 3), [("deconv", 4, 54)]),
        ("i = ArgMax(x) y = Gather(w, i)", (32, 8), [("table", 32, 8)]),
        ("i = ArgMax(x) y = Gather(w, i)", (100, 4), []),
        ("i = ArgMax(x) y = Gather <axis = 1> (w, i)", (32, 32), []),
        ("y = MatMul(x, w)", (5,), []),
        ("y = MatMul(x, x)", (5, 3), []),
    ],
)
def test_kinds_of_layer(body, shape, found):
    layers = find_layers(prepared(graph(body, w=shape)))
    assert [(layer.kind, layer.outputs, layer.fan_in) for layer in layers] == found
    for layer in layers:
        np.testing.assert_array_equal(layer.from_matrix(layer.matrix()), weight(*shape))


def test_a_convolutions_matrix_runs_over_positions_then_channels():
    model = graph("y = Conv <group = 2> (x, w)", "1,4,2,3", w=(6, 2, 2, 3))
    x = weight(1, 4, 2, 3)
    rows = x.reshape(2, 2, 6).transpose(0, 2, 1).reshape(2, 1, 12)
    (layer,) = find_layers(prepared(model))
    np.testing.assert_allclose((rows @ layer.matrix()).ravel(), run(model, [{"x": x}])[0], 1e-4)


@pytest.mark.parametrize("op", ["MatMul", "Gemm <transB = 1>"])
def test_pieces_make_up_the_matrix(op, monkeypatch):
    monkeypatch.setattr("quantcli.graph.layers._PIECE_VALUES", 1000)
    (layer,) = find_layers(prepared(graph(f"y = {op} (x, w)", w=(70, 50))))
    pieces = [piece for _, piece in layer.matrix_pieces()]
    assert len(pieces) == 4
    np.testing.assert_array_equal(np.concatenate(pieces, 2), layer.matrix())


def test_what_lies_around_convolutions():
    model = prepared(
        graph(
            """a = Conv(x, w) r = Clip(a, zero, six) [pool] p = GlobalAveragePool(r)
            [gate] s = Sigmoid(p) [scale] m = Mul(r, s) c = Conv(m, w) t = Sigmoid(c)
            y = Add(t, t)""",
            w=(4, 4, 1, 1), zero=0.0, six=6.0,
        )
    )  # fmt: skip
    first, second = layers = find_layers(model)
    assert {node.name for node in connectors(layers)} == {"pool", "gate", "scale"}
    assert (activation_of(first), activation_of(second)) == (Clip(0, 6), Clip())
    assert sensitive_range(second.output) == (-12, 12)
    assert {value.name: axis for value, axis in channel_axes(layers).items()} == dict.fromkeys(
        "xarpsmcty", 1
    )
