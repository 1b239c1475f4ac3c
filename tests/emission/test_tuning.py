"""Faster patterns run on the kernels that they are meant for, and compute what the source does."""

from dataclasses import replace

import numpy as np
import pytest

from quantcli.planning.targets import ort_cpu
from tests.graphs import batches, build, on_integers, operators, run, sqnr, weight

CONSTANTS = {
    "w": (8, 3, 3, 3), "u": (8, 8, 3, 3), "squeeze": (4, 8, 1, 1), "excite": (8, 4, 1, 1),
    "gain": 1.5, "shift": 0.4, "nudge": 1e-3, "flip": -1.5, "zero": 0.0, "one": 1.0,
    "whole": np.float32([1, 1, 2, 3]), "part": np.float32([1, 1, 2.5, 2]), "sizes": [2, 8, 18, 21],
}  # fmt: skip
FROM = "coordinate_transformation_mode"


def between_convolutions(body, batch="n"):
    """`body` makes b from a."""
    nodes = f"a = Conv <pads = [1,1,1,1]> (x, w) {body} y = Conv <pads = [1,1,1,1]> (b, u)"
    return build(f"(float[{batch},3,6,7] x) => (float[] y) {{ {nodes} }}", **CONSTANTS)


def untuned(model, monkeypatch, data=None):
    monkeypatch.setattr(ort_cpu, "TARGET", replace(ort_cpu.TARGET, tunes_kernels=False))
    return on_integers(model, data)


def stays_on_integers(result):
    return [result.kernels[op] for op in ("QuantizeLinear", "DequantizeLinear")] == [1, 1]


@pytest.mark.parametrize(
    ("body", "products", "sums"),
    [
        ("b = HardSwish(a)", 1, 1),
        ("h = HardSwish(a) m = Mul(gain, h) b = Add(m, shift)", 1, 1),
        ("h = HardSwish(a) b = Add(h, nudge)", 1, 2),
        ("h = HardSwish(a) m = Mul(h, flip) b = Add(m, h)", 2, 2),
        ("g = HardSigmoid(a) b = Mul(a, g)", 1, 1),
        ("b = HardSigmoid <alpha = 0.4, beta = 0.2> (a)", 0, 0),
        ("b = HardSigmoid <alpha = 1.0, beta = -0.25> (a)", 0, 1),
        ("c = Clip(a, zero, one) b = Add(c, shift)", 0, 1),
    ],
)
def test_hard_swish_and_single_numbers_stay_on_integers(body, products, sums):
    result = on_integers(between_convolutions(body))
    assert stays_on_integers(result)
    assert (result.kernels["QLinearMul"], result.kernels["QLinearAdd"]) == (products, sums)
    assert result.sqnr() > 28


def test_a_squeeze_and_excite_block_stays_on_integers():
    body = (
        "h = HardSwish(a) p = ReduceMean <axes = [2, 3]> (h) s = Conv(p, squeeze) r = Relu(s)"
        " e = Conv(r, excite) g = HardSigmoid(e) b = Mul(h, g)"
    )
    result = on_integers(between_convolutions(body))
    wanted = {"QLinearConv": 4, "QLinearGlobalAveragePool": 1, "QLinearMul": 2, "Transpose": 2}
    assert {op: result.kernels[op] for op in wanted} == wanted
    assert stays_on_integers(result)
    assert result.sqnr() > 28


@pytest.mark.parametrize(
    ("resize", "tiled"),
    [
        ('(a, "", whole)', True),
        ('(a, "", "", sizes)', True),
        (f'<{FROM} = "asymmetric", nearest_mode = "floor"> (a, "", whole)', True),
        (f'<{FROM} = "asymmetric"> (a, "", whole)', False),
        (f'<{FROM} = "align_corners"> (a, "", whole)', False),
        ('(a, "", part)', False),
    ],
)
def test_upsampling_by_tiles_is_exact(resize, tiled, monkeypatch):
    model = between_convolutions(f"b = Resize {resize}", batch=2)
    result = on_integers(model)
    assert (result.kernels["Tile"], result.kernels["Transpose"]) == (tiled, 2)
    plain = untuned(model, monkeypatch)
    np.testing.assert_array_equal(run(result.path, result.data), run(plain.path, result.data))


def stem(colours, kernel, settings, width="w", outputs=8):
    text = f"""(float[n,{colours},h,{width}] x) => (float[] y) {{
        [stem] a = Conv <{settings}> (x, w, b) r = Relu(a) y = Conv(r, u) }}"""
    return build(text, w=(outputs, colours, *kernel), b=(outputs,), u=(4, outputs, 1, 1))


def stem_weight(result):
    (conv, _) = (node for node in result.optimized.graph.node if node.op_type == "QLinearConv")
    return next(
        tuple(t.dims) for t in result.optimized.graph.initializer if t.name == conv.input[3]
    )


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (stem(3, (3, 3), "pads = [1,1,1,1], strides = [2,2]"), (16, 12, 3, 2)),
        (stem(3, (3, 3), "pads = [0,0,1,1], strides = [2,2]", width=8), (16, 12, 3, 2)),
        (stem(3, (3, 3), "strides = [1,2]", width=8), (16, 12, 3, 2)),
        (stem(3, (5, 7), "pads = [2,3,2,3], strides = [2,2]", width=9), (16, 12, 5, 3)),
        (stem(1, (3, 3), "pads = [1,1,1,1]"), (32, 4, 3, 3)),
        (stem(3, (4, 4), "strides = [4,4]"), (8, 12, 4, 1)),
        (stem(3, (3, 3), "pads = [1,1,1,1]", outputs=64), (64, 4, 3, 3)),
        (stem(3, (3, 3), "pads = [2,2,2,2]"), (8, 4, 3, 3)),
        (stem(3, (3, 3), "dilations = [2,2]"), (8, 4, 3, 3)),
        (stem(3, (3, 3), 'auto_pad = "SAME_UPPER"'), (8, 4, 3, 3)),
        (stem(4, (3, 3), "pads = [1,1,1,1]"), (8, 4, 3, 3)),
    ],
)
def test_a_stem_is_folded_or_gets_a_fourth_channel_and_nothing_changes(model, shape, monkeypatch):
    data = [batches(model, 1, h=7, w=width)[0] for width in (5, 6, 7, 8, 13)]
    result, plain = on_integers(model, data[:4]), untuned(model, monkeypatch, data[:4])
    assert stem_weight(result) == shape
    assert stays_on_integers(result)
    assert result.layers["stem"]["integer_kernel"]
    np.testing.assert_array_equal(run(result.path, data), run(plain.path, data))


@pytest.mark.parametrize(("axis", "flattened"), [(0, True), (1, True), (-3, True), (2, False)])
def test_a_softmax_over_an_inner_axis_is_exact(axis, flattened):
    body = f"y = Softmax <axis = {axis}> (x) z = MatMul(x, m)"
    model = build(f"(float[n,3,4,8] x) => (float[n,3,4,8] y, float[] z) {{ {body} }}", m=(8, 8))
    result, data = on_integers(model), batches(model, 1) + batches(model, 1, n=0)
    assert bool(operators(result.model)["Reshape"]) == flattened
    assert sqnr(run(model, data)[:1], run(result.path, data)[:1]) > 120


@pytest.mark.parametrize(("body", "low"), [("b = Mul(a, s)", -8), ("b = Add(a, s)", None)])
def test_a_silu_input_is_clipped_where_the_output_is_all_but_zero(body, low):
    model = between_convolutions(f"s = Sigmoid(a) {body}")
    data = [{"x": batch["x"] * 10} for batch in batches(model)]
    tensor = on_integers(model, data, method="minmax").report["tensors"]["a"]
    found = -tensor["zero_point"] * tensor["scale"]
    assert tensor["min"] < -20
    assert found == pytest.approx(low or tensor["min"], abs=2 * tensor["scale"])


@pytest.mark.parametrize(
    ("kernel", "settings"),
    [
        ((2, 2), "strides = [2, 2]"),
        ((4, 4), "strides = [2, 2], pads = [1, 1, 1, 1]"),
        ((3, 3), "strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 1]"),
        ((2, 5), "strides = [3, 2], pads = [4, 0, 0, 5], output_padding = [2, 0]"),
        ((1, 2), "strides = [2, 2], output_padding = [1, 1]"),
        ((3, 3), "pads = [0, 1, 2, 1]"),
        ((16,), "strides = [8], pads = [4, 4]"),
    ],
)
def test_a_transposed_convolution_runs_as_a_plain_one(kernel, settings):
    ones = (1,) * len(kernel)
    body = f"[up] a = ConvTranspose <{settings}> (x, w) s = Add(a, b) r = Relu(s) y = Conv(r, u)"
    shape = ",".join("57"[: len(kernel)])
    constants = {"w": (6, 8, *kernel), "b": weight(8, *ones) / 4, "u": (4, 8, *ones)}
    result = on_integers(build(f"(float[n,6,{shape}] x) => (float[] y) {{ {body} }}", **constants))
    assert result.layers["up"]["kernel"] == "QLinearConv"
    assert stays_on_integers(result)
    assert result.kernels["Transpose"] <= 3
    assert result.sqnr() > 30


@pytest.mark.parametrize(
    ("ending", "channels"),
    [
        ("y = Conv(m, project)", 32),
        ("t = Conv(m, project) y = Concat <axis = 1> (t, h)", 24),
        ("t = Add(m, each) y = Conv <pads = [1, 1, 1, 1]> (t, project)", 24),
        ("t = Conv(m, single) k = Mul(m, t) y = Conv(k, project)", 24),
    ],
)
def test_spare_depthwise_channels_change_nothing(ending, channels, monkeypatch):
    body = (
        "a = Conv(x, expand, b) r = Relu(a) h = Conv <group = 24> (r, depth, b)"
        f" p = GlobalAveragePool(h) e = Conv(p, excite) g = Sigmoid(e) m = Mul(h, g) {ending}"
    )
    constants = {
        "expand": (24, 8, 1, 1), "b": (24,), "depth": (24, 1, 3, 3), "excite": (24, 24, 1, 1),
        "project": (8, 24, 1, 1), "single": (1, 24, 1, 1), "each": np.ones((24, 1, 1), np.float32),
    }  # fmt: skip
    model = build(f"(float[n,8,6,6] x) => (float[] y) {{ {body} }}", **constants)
    result, plain = on_integers(model), untuned(model, monkeypatch)
    groups = [a.i for node in result.model.graph.node for a in node.attribute if a.name == "group"]
    assert groups == [channels]
    np.testing.assert_array_equal(run(result.path, result.data), run(plain.path, result.data))


@pytest.mark.parametrize("slopes", [np.linspace(-0.5, 1, 8), np.linspace(-0.5, 1.5, 8), [2.0]])
@pytest.mark.parametrize("source", ["r = Identity(a)", "r = Tanh(a)"])
def test_prelu_is_spelled_out_and_gives_the_same_values(slopes, source, monkeypatch):
    text = f"""(float[n,3,6,7] x) => (float[] y) {{
        a = Conv(x, w) {source} y = PRelu(r, slopes) }}"""
    model = build(text, w=CONSTANTS["w"], slopes=np.float32(slopes).reshape(-1, 1, 1))
    result, plain = on_integers(model), untuned(model, monkeypatch)
    assert (result.kernels["PRelu"], plain.kernels["PRelu"]) == (0, 1)
    assert result.kernels["QLinearConv"] == 1
    wanted, found = (run(side.path, result.data) for side in (plain, result))
    np.testing.assert_allclose(found, wanted, atol=1e-6)
