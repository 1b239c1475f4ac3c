"""--float-type fp16, judged by ONNX's reference evaluator, which really computes in float16."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from tests.graph.awkward import CASES
from tests.graphs import batches, build, nodes, on_integers, quantized, run, sqnr

CHAIN = "(float[n,8] x) => (float[n,8] y) {{ [first] h = MatMul(x, w) {} [last] y = MatMul(z, w) }}"


def converted(middle, **constants):
    return quantized(build(CHAIN.format(middle), w=(8, 8), **constants), float_type="fp16")


def types_read(result):
    model = onnx.shape_inference.infer_shapes(result.model, strict_mode=True)
    values = (*model.graph.input, *model.graph.value_info)
    types = {value.name: value.type.tensor_type.elem_type for value in values}
    return {node.name: types.get(node.input[0]) for node in nodes(model.graph)}


def true_sqnr(result):
    found = [ReferenceEvaluator(result.model).run(None, batch)[0].ravel() for batch in result.data]
    return sqnr(run(result.source, result.data), [np.concatenate(found)])


def test_alone_it_converts_everything_but_the_ports():
    result = converted("[middle] z = Tanh(h)")
    assert {types_read(result)[name] for name in ("first", "middle", "last")} == {10}
    ports = (*result.model.graph.input, *result.model.graph.output)
    assert {port.type.tensor_type.elem_type for port in ports} == {onnx.TensorProto.FLOAT}
    assert {array.dtype.name for array in result.stored.values()} == {"float16"}
    assert true_sqnr(result) > 55
    assert result.report["quality"]["sqnr"] == pytest.approx(true_sqnr(result), abs=3)


@pytest.mark.parametrize(
    ("middle", "constant"),
    [
        ("s = Mul(h, c) [risky] q = Mul(s, s) r = Sqrt(q) z = Div(r, c)", 1000.0),
        ("s = Mul(h, c) [risky] q = Abs(s) z = Div(q, c)", 1e-9),
        ("s = Relu(h) q = Add(s, c) [risky] z = Log(q)", 1e-12),
        ("s = Mul(h, c) [risky] z = Sin(s)", 2000.0),
    ],
    ids=["overflow", "underflow", "an epsilon", "a phase"],
)
def test_what_float16_would_ruin_stays_float32(middle, constant):
    result = converted(middle, c=constant)
    assert types_read(result)["risky"] == onnx.TensorProto.FLOAT
    assert types_read(result)["last"] == onnx.TensorProto.FLOAT16
    assert np.isfinite(true_sqnr(result))
    assert result.report["quality"]["sqnr"] == pytest.approx(true_sqnr(result), abs=6)


def test_without_data_an_overflow_is_not_promised_away():
    model = build(CHAIN.format("z = Tanh(h)"), w=(8, 8))
    warnings = quantized(model, [], float_type="fp16").report["warnings"]
    assert any("overflows float16 cannot be found" in warning for warning in warnings)


def test_a_batch_transpose_before_a_product_loads():
    text = """(float[4,4,4] x) => (float[4,8,4] y) {
        c = Concat <axis = 0> (x, x) t = Transpose <perm = [1,0,2]> (c) y = MatMul(t, w)
    }"""
    assert quantized(build(text, w=(4, 4)), float_type="fp16").sqnr() > 55


@pytest.mark.parametrize(
    "name", ["a weight shared by branches and the main graph", "loop", "a mask of the lowest float"]
)
@pytest.mark.parametrize("settings", [{}, {"mode": "static"}, {"target": "tensorrt"}], ids=str)
def test_awkward_models_stay_valid_and_accurate(name, settings):
    result = on_integers(CASES[name].model, CASES[name].data, float_type="fp16", **settings)
    onnx.checker.check_model(result.model, full_check=True)
    assert result.sqnr() > 25


def test_tensorrt_quantizes_from_float16():
    model = build(CHAIN.format("z = Tanh(h)"), w=(8, 8))
    result = on_integers(model, batches(model), target="tensorrt", float_type="fp16")
    scales = [node.input[1] for node in result.model.graph.node if "izeLinear" in node.op_type]
    assert {result.stored[name].dtype.name for name in scales} == {"float16"}
    assert true_sqnr(result) > 30
