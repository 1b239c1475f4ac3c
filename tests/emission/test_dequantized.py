"""FP8 and signed 4-bit blocks, as TensorRT takes them."""

import ml_dtypes
import numpy as np
import pytest

from tests.graphs import build, on_integers, run, sqnr, weight

LAYER = "(float[n,128] x) => (float[n,16] y) { y = MatMul(x, w) }"
W = weight(128, 16)


def in_fp8(values, absmax):
    scale = np.float32(absmax / 448)
    return (values / scale).astype(ml_dtypes.float8_e4m3fn).astype(np.float32) * scale


def test_fp8_rounds_weights_by_channel_and_inputs_by_their_extreme():
    result = on_integers(build(LAYER, w=W), target="tensorrt", weights="fp8")
    x = np.concatenate([batch["x"] for batch in result.data])
    wanted = in_fp8(x, abs(x).max()) @ in_fp8(W, abs(W).max(0))
    assert result.precisions == {next(iter(result.layers)): "fp8"}
    assert sqnr([wanted.ravel()], run(result.path, result.data, optimized=False)) > 45


def test_the_error_reported_for_fp8_keeps_a_relu_before_the_rounding():
    text = "(float[n,128] x) => (float[n,16] y) { r = Relu(x) y = MatMul(r, w) }"
    result = on_integers(build(text, w=W), target="tensorrt", weights="fp8")
    exact = sqnr(run(result.source, result.data), run(result.path, result.data, optimized=False))
    assert result.report["quality"]["sqnr"] == pytest.approx(exact, abs=0.1)


@pytest.mark.parametrize(("asked", "block"), [(32, 64), (128, 128), (256, 128)])
def test_int4_is_in_blocks_that_tensorrt_has(asked, block):
    result = on_integers(build(LAYER, w=W), target="tensorrt", weights="int4", block_size=asked)
    stored = result.stored
    assert (stored["w_int4"].dtype, stored["w_scale"].shape) == (ml_dtypes.int4, (128 // block, 16))
    steps = np.repeat(stored["w_scale"], block, 0)
    assert sqnr([W], [stored["w_int4"].astype(np.float32) * steps]) > 18


def test_a_tied_head_beside_int4_needs_no_operator_of_onnx_runtime():
    text = """(int64[n] ids) => (float[n,16] y) {
        e = Gather(table, ids) head = Transpose(table) y = MatMul(e, head)
    }"""
    result = on_integers(build(text, table=(16, 64)), target="tensorrt", weights="int4")
    assert {node.domain for node in result.model.graph.node} == {""}
    assert result.sqnr() > 30
