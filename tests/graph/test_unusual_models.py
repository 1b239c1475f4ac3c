"""Valid models that are easy to refuse, to change, or to leave large."""

import numpy as np
import onnx
import pytest
from onnx import helper

from quantcli import InputError
from quantcli.graph.load import load_model
from quantcli.graph.prepare.defaults import frozen_inputs
from tests.graphs import (
    as_proto,
    batches,
    build,
    from_release,
    on_integers,
    operators,
    prepared,
    run,
    saved,
    session,
    sqnr,
    weight,
)

GROW, SHRINK = np.float32([1, 1, 2.5, 1.5]), np.float32([1, 1, 0.6, 0.5])


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, 'y = Upsample <mode = "linear", scales = [1.0, 1.0, 2.0, 3.0]> (x)'),
        (9, 'y = Upsample <mode = "linear"> (x, grow)'),
        (9, "y = Upsample(x, grow)"),
        (10, 'y = Resize <mode = "linear"> (x, shrink)'),
        (10, "y = Resize(x, grow)"),
        (10, "y = Resize(x, shrink)"),
        (9, "y = Hardmax(x)"),
        (12, "y = Hardmax <axis = -2> (x)"),
        (11, "y = LayerNormalization(x, gain, gain)"),
        (12, "y = SimplifiedLayerNormalization(x, gain)"),
        (8, "y = ThresholdedRelu <alpha = 0.5> (x)"),
        (8, "y = ImageScaler <scale = 0.5, bias = [1.0, 2.0, 3.0]> (x)"),
        (8, "y = Affine <alpha = 0.5, beta = 2.0> (x)"),
        (8, "y = Scale <scale = 3.0> (x)"),
        (8, "y = ScaledTanh <alpha = 0.5, beta = 2.0> (x)"),
        (8, "y = ParametricSoftplus <alpha = 0.5, beta = 2.0> (x)"),
        (8, "y = Crop <border = [1, 2, 0, 1]> (x)"),
        (8, "y = Crop <border = [1, 2, 0, 0], scale = [2, 3]> (x)"),
        (9, "y = DynamicSlice(x, one, three, one)"),
    ],
)
def test_an_old_operator_computes_what_it_did(opset, body):
    constants = {"grow": GROW, "shrink": SHRINK, "gain": (6,), "one": [1], "three": [3]}
    model = build(f"(float[2,3,5,6] x) => (float[] y) {{ {body} }}", opset, **constants)
    data = batches(model, 1)
    assert sqnr(run(model, data), run(as_proto(prepared(model)), data)) > 100


def test_the_scan_of_opset_8_is_refused_for_its_opset():
    step = "step (float[4] s, float[4] v) => (float[4] t) { t = Add(s, v) }"
    body = f'y = Scan <num_scan_inputs = 1, body = {step}> ("", h, x)'
    with pytest.raises(InputError, match=r"Scan of opset 8.*opset 9 or later"):
        prepared(build(f"(float[2,4] h, float[2,3,4] x) => (float[2,4] y) {{ {body} }}", 8))


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("op", ["local.Mystery", "Mystery"])
def test_an_operator_that_no_runtime_knows_is_kept(op, opset):
    body = f"c = {op}(b) p = MatMul(x, w) y = {op}(p, c)"
    model = build(f"(float[n,4] x) => (float[n,4] y) {{ {body} }}", opset, w=(4, 4), b=(4,))
    assert operators(as_proto(prepared(model))) == {"Mystery": 2, "MatMul": 1}


@pytest.mark.parametrize(
    "resize",
    [
        'Resize <axes = [2, 3]> (a, "", scales)',
        pytest.param(
            'Resize <axes = [-1, -2], mode = "linear"> (a, "", scales)', marks=from_release(27)
        ),
        'Resize <axes = [3, 2]> (a, "", "", sizes)',
        'Resize <axes = [2, 3], keep_aspect_ratio_policy = "not_larger"> (a, "", "", sizes)',
    ],
)
def test_a_resize_with_axes_between_integer_convolutions(resize):
    body = f"a = Conv(x, w) r = {resize} y = Conv(r, u)"
    constants = {"w": (4, 4, 1, 1), "u": (4, 4, 1, 1), "scales": np.float32([2, 3])}
    model = build(
        f"(float[n,4,5,6] x) => (float[] y) {{ {body} }}", 18, sizes=[10, 18], **constants
    )
    result = on_integers(model)
    assert result.kernels["QLinearConv"] == 2
    assert result.sqnr() > 25


def test_a_sequence_of_maps_stays_one():
    model = build("(float[n,8] x) => (float[n,2] p) { p = MatMul(x, w) }", 12, w=(8, 2))
    zipped = helper.make_node("ZipMap", ["p"], ["y"], domain="ai.onnx.ml")
    zipped.attribute.append(helper.make_attribute("classlabels_strings", ["a", "b"]))
    scores = helper.make_map_type_proto(
        onnx.TensorProto.STRING, helper.make_tensor_type_proto(1, [])
    )
    port = helper.make_value_info("y", helper.make_sequence_type_proto(scores))
    model.graph.node.append(zipped)
    model.graph.output[0].CopyFrom(port)
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    result = on_integers(model)
    assert list(result.model.graph.output) == [port]
    (rows,) = session(result.path).run(None, result.data[0])
    found = [[row["a"], row["b"]] for row in rows]
    assert sqnr([result.data[0]["x"] @ weight(8, 2)], [found]) > 25


def test_a_chain_that_outweighs_its_constants_is_not_folded():
    body = "d = Sub(rows, columns) e = Abs(d) bias = Gather(table, e) y = Add(x, bias)"
    places = np.arange(64)
    constants = {"rows": places[:, None], "columns": places, "table": (64,)}
    model = prepared(build(f"(float[64,64] x) => (float[64,64] y) {{ {body} }}", **constants))
    assert sum(value.const_value.size for value in model.graph.initializers.values()) == 3 * 64


def test_a_weight_that_is_normalized_through_an_expand_is_folded():
    body = (
        "n = ReduceL2 <axes = [0]> (w) s = Shape(w) e = Expand(n, s) u = Div(w, e) y = MatMul(x, u)"
    )
    model = prepared(build(f"(float[n,40] x) => (float[n,50] y) {{ {body} }}", w=(40, 50)))
    (product,) = model.graph
    wanted = weight(40, 50) / np.linalg.norm(weight(40, 50), axis=0)
    np.testing.assert_allclose(product.inputs[1].const_value.numpy(), wanted, rtol=1e-5)


@pytest.mark.parametrize(("axis", "shape"), [(0, (16, 8, 8)), (1, (2, 16, 8, 8))])
def test_stacked_experts_are_picked_as_integers_each_on_its_own_scale(axis, shape):
    body = f"w = Gather <axis = {axis}> (stack, expert) y = MatMul(x, w)"
    stack = weight(*shape) * np.logspace(-3, 3, 16, dtype=np.float32)[:, None, None]
    model = build(f"(float[2,4,8] x, int64 expert) => (float[] y) {{ {body} }}", stack=stack)
    data = [{"x": weight(2, 4, 8), "expert": np.array(number)} for number in (0, -1)]
    result = on_integers(model, data)
    assert min(result.sqnr([batch]) for batch in data) > 35
    running = [(t.data_type, np.prod(t.dims)) for t in result.optimized.graph.initializer]
    assert max(running, key=lambda tensor: tensor[1]) == (onnx.TensorProto.INT8, stack.size)


def test_a_predicted_length_keeps_only_its_predictor_exact():
    body = (
        "[encoder] h = MatMul(x, w) [predictor] p = MatMul(h, u) s = Sigmoid(p)"
        " t = ReduceSum(s, zero) f = Floor(t) g = Reshape(f, one) length = Cast <to = 7> (g)"
        " cut = Slice(h, zero, length, zero) [decoder] y = MatMul(cut, v)"
    )
    constants = {"w": (8, 8), "u": (8, 1), "v": (8, 8), "zero": [0], "one": [1]}
    model = build(f"(float[9,8] x) => (float[?,8] y, float[1,1] f) {{ {body} }}", **constants)
    wanted = {"encoder": "int8", "predictor": "float32", "decoder": "int8"}
    assert on_integers(model).precisions == wanted


ADAPTED = "{ p = MatMul(x, w) l = MatMul(x, a) m = MatMul(l, b) s = Add(p, m) y = Mul(s, gain) }"


@pytest.mark.parametrize("target", ["ort-cpu", "qnn"])
@pytest.mark.parametrize(
    ("ports", "rank", "frozen"),
    [
        ("float[8,r] a, float[r,8] b, float gain", 0, []),
        ("float[8,2] a, float[2,8] b, float gain", 2, []),
        ("float[8,r] a, float[r,8] b, float gain, float[8,8] w", 0, ["gain", "w"]),
    ],
)
def test_optional_inputs_can_still_be_fed(ports, rank, frozen, target):
    defaults = {"a": np.zeros((8, rank), np.float32), "b": np.zeros((rank, 8), np.float32)}
    text = f"(float[n,8] x, {ports}) => (float[n,8] y) {ADAPTED}"
    model = build(text, w=(8, 8), gain=2.0, **defaults)
    assert frozen_inputs(load_model(saved(model)).model) == frozen
    result = on_integers(model, target=target)
    given = {"a": weight(8, 2) / 4, "b": weight(2, 8) / 4}
    given |= {} if frozen else {"gain": np.array(1.5, np.float32)}
    assert result.sqnr() > 25
    assert result.sqnr([batch | given for batch in result.data]) > 25
