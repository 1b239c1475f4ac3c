"""Patterns that plain QDQ cannot express run on their kernels, and compute what the source does."""

import numpy as np
import pytest

from tests.graphs import batches, build, on_integers, operators, quantized, weight

WEIGHTS = {"first": (32, 32, 3, 3), "point": (32, 32, 1, 1), "last": (32, 32, 3, 3), "bias": (32,)}
WIDE = "Conv <pads = [1,1,1,1]>"


def network(body):
    return build(f"(float[n,32,24,20] x) => (float[] y) {{ {body} }}", **WEIGHTS)


def fast(model, **settings):
    return quantized(model, batches(model, n=1), effort="fast", **settings)


@pytest.mark.parametrize("bias", ["", ", bias"])
def test_a_pointwise_convolution_before_a_silu_is_not_rounded(bias):
    model = network(
        f"a = {WIDE} (x, first) [point] p = Conv(a, point{bias}) g = Sigmoid(p) s = Mul(p, g)"
        f" y = {WIDE} (s, last)"
    )
    result = fast(model)
    wanted = {"QLinearConv": 2, "MatMulIntegerToFloat": 1, "QLinearSigmoid": 0, "Transpose": 2}
    assert {op: result.kernels[op] for op in wanted} == wanted
    assert result.layers["point"]["integer_kernel"]
    assert result.sqnr() > on_integers(model, result.data).sqnr() > 25
    # `compare` pairs tensors by name, so none may keep its name in another layout.
    assert not {"p", "g"} & {name for node in result.model.graph.node for name in node.output}


@pytest.mark.parametrize("end", ["y = Identity(p)", "y = Relu(p)", "y = Softmax <axis = 1> (p)"])
def test_a_pointwise_convolution_that_only_floats_read_is_not_rounded(end):
    result = fast(network(f"a = {WIDE} (x, first) p = Conv(a, point, bias) {end}"))
    assert (result.kernels["MatMulIntegerToFloat"], result.kernels["DequantizeLinear"]) == (1, 0)
    assert result.sqnr() > 28


@pytest.mark.parametrize("settings", ["<strides = [2,2]>", "<pads = [1,0,1,0]>"])
def test_a_pointwise_convolution_that_moves_pixels_stays_one(settings):
    result = fast(network(f"a = {WIDE} (x, first) y = Conv {settings} (a, point)"))
    assert not result.kernels["MatMulIntegerToFloat"]
    assert result.sqnr() > 28


@pytest.mark.parametrize(
    "pooling",
    [
        "p = MaxPool <kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1]> (a)",
        "p = MaxPool <kernel_shape = [2,3], strides = [2,2], ceil_mode = 1> (a)",
        "m = MaxPool <kernel_shape = [5,5], pads = [2,2,2,2]> (a) p = Add(m, a)",
    ],
)
def test_no_pool_after_a_float_layer_takes_integers_with_channels_first(pooling):
    model = network(
        f"[stem] a = {WIDE} (x, first) {pooling} q = {WIDE} (p, last) y = {WIDE} (q, last)"
    )
    result = fast(model, exclude=["stem"])
    graph = result.optimized.graph
    rounded = {node.output[0] for node in graph.node if node.op_type == "QuantizeLinear"}
    assert not any(n.op_type == "MaxPool" and n.input[0] in rounded for n in graph.node)
    assert result.kernels["QLinearConv"] == 2
    assert result.sqnr() > 25


def attention(keys):
    return build(
        f"""(float[n,t,256] x) => (float[n,4,t,t] y) {{
            q = MatMul(x, wq) qs = Reshape(q, heads) qt = Transpose <perm = [0,2,1,3]> (qs)
            k = MatMul(x, wk) ks = Reshape(k, heads) kt = Transpose <perm = [0,2,3,1]> (ks) {keys}
        }}""",
        wq=(256, 256),
        wk=np.float32(np.eye(256)[::-1]),
        heads=[0, 0, 4, 64],
        scale=0.3,
    )


@pytest.mark.parametrize(
    ("keys", "fused"),
    [
        ("y = MatMul(qt, kt)", 1),
        ("m = Mul(kt, scale) y = MatMul(qt, m)", 1),
        ("s = MatMul(qt, kt) top = ReduceMax <axes = [2]> (kt) y = Add(s, top)", 0),
    ],
)
def test_attention_transposes_its_keys_in_the_product(keys, fused):
    model = attention(keys)
    result = quantized(model, batches(model, t=24), effort="fast")
    assert operators(result.model)["FusedMatMul"] == fused
    assert result.sqnr() > 30


def joining(reader="y = Conv(c, mix, bias)", outputs="float[] y"):
    """The parts have zero points and scales that lie far apart."""
    text = f"""(float[n,32,24,20] x) => ({outputs}) {{
        a = {WIDE} (x, first) l = {WIDE} (x, loud) r = Relu(l)
        c = Concat <axis = 1> (a, r) [reader] {reader} }}"""
    mix = weight(32, 64, 1, 1) * np.float32([1, 1 / 20]).repeat(32)[:, None, None]
    return build(text, **WEIGHTS, loud=weight(32, 32, 3, 3) * 20, mix=mix, wide=(32, 64, 3, 3))


@pytest.mark.parametrize("effort", ["fast", "balanced"])
@pytest.mark.parametrize(
    "reader",
    ["y = Conv(c, mix, bias)", f"p = Conv <strides = [2,2]> (c, mix) y = {WIDE} (p, last)"],
)
def test_a_concat_before_a_pointwise_convolution_copies_its_integers(reader, effort):
    model = joining(reader)
    result = quantized(model, batches(model, n=1), effort=effort, without=["guard"])
    assert (result.kernels["QLinearConcat"], result.kernels["Concat"]) == (0, 1)
    assert result.layers["reader"]["integer_kernel"]
    # On the loud part's grid, the quiet one would keep under 4 bits.
    assert result.sqnr() > 29 > 25 > on_integers(model, result.data).sqnr()


@pytest.mark.parametrize(
    "parts",
    [
        {"reader": "y = Conv <pads = [1,1,1,1]> (c, mix, bias)"},
        {"reader": "y = Conv(c, wide)"},
        {"reader": "y = Conv(c, mix) z = Conv(c, wide)", "outputs": "float[] y, float[] z"},
        {"outputs": "float[] y, float[] c"},
    ],
)
def test_a_concat_that_anything_else_reads_has_one_grid(parts):
    result = fast(joining(**parts))
    assert not [name for name in result.stored if "joined" in name]
    assert result.sqnr() > 15
