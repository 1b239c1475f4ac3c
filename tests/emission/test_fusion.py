"""Whatever follows a linear layer, the runtime must still run it on an integer kernel."""

import pytest

from tests.graphs import build, on_integers, operators

LAYERS = {
    "matmul": ("n,t,16", "[one] a = MatMul(x, w)"),
    "matmul and bias": ("n,16", "[one] m = MatMul(x, w) a = Add(m, b)"),
    "gemm": ("n,16", "[one] a = Gemm(x, w, b)"),
}
FOLLOWERS = {
    "nothing": "r = Identity(a)",
    "relu": "r = Relu(a)",
    "relu6": "r = Clip(a, zero, six)",
    "a clip that leaves out zero": "r = Clip(a, half, six)",
    "relu and reshape": "s = Relu(a) h = Shape(x) r = Reshape(s, h)",
    "a relu between transposes": "s = Transpose(a) t = Relu(s) r = Transpose(t)",
    "dropout": "r = Dropout(a)",
}
# The next layer's precision, and what is done with its result.
ENDINGS = {
    "int8": ("int8", "y = Neg(q)"),
    "dynamic": ("int8-dynamic", "y = Neg(q)"),
    "float": ("float32", "y = Neg(q)"),
    "a residual after the follower": ("int8", "y = Add(q, r)"),
    "a residual before the follower": ("int8", "y = Add(q, a)"),
}


def two_layers(layer, follower, ending):
    (shape, first), (precision, last) = LAYERS[layer], ENDINGS[ending]
    body = f"{first} {FOLLOWERS[follower]} [two] q = MatMul(r, u) {last}"
    text = f"(float[{shape}] x) => (float[{shape}] y) {{ {body} }}"
    model = build(text, w=(16, 16), u=(16, 16), b=(16,), zero=0.0, half=0.5, six=6.0)
    return on_integers(model, rules=[{"pattern": "^two$", "precision": precision}])


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("follower", FOLLOWERS)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_linear_layer_stays_on_integers(layer, follower, ending):
    result = two_layers(layer, follower, ending)
    in_float = sum(result.kernels[op] for op in ("MatMul", "Gemm", "FusedGemm", "FusedMatMul"))
    assert in_float == (ending == "float")
    assert result.sqnr() > 25


@pytest.mark.parametrize("follower", ["nothing", "relu"])
@pytest.mark.parametrize("layer", LAYERS)
def test_no_copy_is_made_where_the_next_range_does_the_clamping(layer, follower):
    assert not operators(two_layers(layer, follower, "int8").model)["Sum"]


@pytest.mark.parametrize("follower", ["Identity", "Relu"])
def test_a_result_that_is_an_output_too_stays_on_integers(follower):
    body = f"a = MatMul(x, w) r = {follower}(a) y = MatMul(r, u)"
    text = f"(float[n,t,8] x) => (float[n,t,8] a, float[n,t,8] y) {{ {body} }}"
    result = on_integers(build(text, w=(8, 8), u=(8, 8)))
    assert result.kernels["MatMulIntegerToFloat"] == 2
    assert [port.name for port in result.model.graph.output] == ["a", "y"]
