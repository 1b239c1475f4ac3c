"""What is written for ONNX Runtime, node by node."""

import numpy as np
import pytest

from tests.graph.awkward import CASES
from tests.graphs import build, on_integers, operators


def test_a_convolution_worked_by_hand():
    model = build(
        "(float[1,2,1,1] x) => (float[1,2,1,1] y) { [conv] a = Conv(x, w, b) y = Relu(a) }",
        w=np.float32([[1.27, -0.5], [0.1, 0.254]]).reshape(2, 2, 1, 1), b=np.float32([1, -0.1]),
    )  # fmt: skip
    data = [{"x": np.float32([2, -0.55]).reshape(1, 2, 1, 1)}]
    result = on_integers(model, data, method="minmax", target="ort-vnni")
    stored = result.stored
    assert (stored["x_scale"], stored["x_zero"]) == (pytest.approx(0.01), 55)
    assert stored["w_int8"].ravel().tolist() == [127, -50, 50, 127]
    assert stored["w_scale"] == pytest.approx([0.01, 0.002])
    assert stored["conv_bias_int32"].tolist() == [10_000, -5_000]
    np.testing.assert_array_equal(stored["conv_bias_scale"], stored["x_scale"] * stored["w_scale"])
    assert (stored["y_scale"], stored["y_zero"]) == (pytest.approx(3.815 / 255), 0)
    assert operators(result.model) == {"DequantizeLinear": 4, "QuantizeLinear": 2, "Conv": 1}


@pytest.mark.parametrize("name", ["a residual sum", "split and join", "a channel shuffle"])
def test_tensors_stay_integers_between_convolutions(name):
    kernels = on_integers(CASES[name].model).kernels
    assert kernels["QuantizeLinear"] == kernels["DequantizeLinear"] == 1


@pytest.mark.parametrize(
    ("name", "barriers"),
    [
        ("a bias after a 2-D product", 0),
        ("a bias after a product of free shape", 0),
        ("a pool with dilations of one", 0),
        ("a residual after a 2-D product", 1),
        ("an activation after a bias", 1),
        ("a dilated pool", 1),
    ],
)
def test_barriers_go_only_where_a_fusion_would_do_harm(name, barriers):
    assert operators(on_integers(CASES[name].model).model)["Sum"] == barriers


def test_a_relu_between_gemms_goes_into_the_kernel():
    text = "(float[n,8] x) => (float[n,8] y) { a = Gemm(x, w) r = Relu(a) y = Gemm(r, u) }"
    kernels = on_integers(build(text, w=(8, 8), u=(8, 8))).kernels
    assert kernels == {"QuantizeLinear": 1, "QGemm": 2}


@pytest.mark.parametrize("mode", ["static", "dynamic"])
def test_layers_that_read_one_tensor_quantize_it_once(mode):
    text = (
        "(float[n,t,8] x) => (float[n,t,8] y) { a = MatMul(x, w) b = MatMul(x, u) y = Mul(a, b) }"
    )
    found = operators(on_integers(build(text, w=(8, 8), u=(8, 8)), mode=mode).model)
    assert found["QuantizeLinear"] + found["DynamicQuantizeLinear"] == 1


@pytest.mark.parametrize(
    "name",
    ["a shared weight and bias", "an embedding tied by a copy", "an embedding tied to a gemm"],
)
def test_a_shared_weight_is_stored_once_and_leaves_no_float_copy(name):
    stored = on_integers(CASES[name].model, CASES[name].data).stored
    assert [array.dtype for array in stored.values() if array.size >= 256] == [np.int8]
