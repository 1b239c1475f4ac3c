import numpy as np
import onnx
import onnx.parser
import pytest
from onnx.numpy_helper import from_array

from quantcli.graph.load import load_model
from quantcli.graph.operators import is_integer_kernel
from quantcli.graph.storage import scratch
from quantcli.runtimes.ort import OnnxRuntime


@pytest.fixture(params=["path", "loaded"])
def kernels_of(request, tmp_path):
    def kernels_of(text, **weights):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
        weights |= {"s": np.float32(0.1), "z": np.uint8(128)}
        model.graph.initializer.extend(from_array(np.array(w), k) for k, w in weights.items())
        onnx.save(model, path := tmp_path / "model.onnx")
        return OnnxRuntime("model").kernels(
            path if request.param == "path" else load_model(path).model
        )

    return kernels_of


def weight(dtype, *shape, seed=0):
    return np.random.default_rng(seed).integers(-60, 60, shape).astype(dtype)


def test_a_conv_fuses_only_with_a_quantized_output(kernels_of):
    kernels = kernels_of(
        """g (float[1,16,8,8] x) => (float[1,16,8,8] y) {
            xq = QuantizeLinear(x, s, z)  xd = DequantizeLinear(xq, s, z)
            wd = DequantizeLinear(w, s)  [first] a = Conv(xd, wd)
            aq = QuantizeLinear(a, s, z)  ad = DequantizeLinear(aq, s, z)
            vd = DequantizeLinear(v, s)  [second] y = Conv(ad, vd) }""",
        w=weight(np.int8, 16, 16, 1, 1),
        v=weight(np.int8, 16, 16, 1, 1, seed=1),
    )
    assert kernels.counts["QLinearConv"] == 1
    assert kernels.of("", ["w"], []) == kernels.of("first", ["w"], ["a"]) == "QLinearConv"
    assert kernels.of("", ["v"], []) == "Conv"
    assert kernels.of("missing", ["missing"], ["missing"]) is None


def test_float_convs_are_found_after_layout_changes(kernels_of):
    kernels = kernels_of(
        """g (float[1,32,8,8] x) => (float[1,32,8,8] y) {
            [first] a = Conv(x, w)  b = Relu(a)  [second] c = Conv(b, w)  d = Add(c, b)
            y = Relu(d) }""",
        w=weight(np.float32, 32, 32, 1, 1),
    )
    for name, output in (("first", "a"), ("second", "c")):
        assert "Conv" in kernels.of(name, ["w"], [output])
    assert not any(map(is_integer_kernel, kernels.counts))


def test_a_tied_weight_has_a_kernel_for_each_layer(kernels_of):
    kernels = kernels_of(
        """g (int64[2] ids) => (float[2,128] y) {
            [embed] eq = Gather(w, ids)  e = DequantizeLinear(eq, s)
            wf = Cast<to=1>(w)  [head] y = MatMul(e, wf) }""",
        w=weight(np.int8, 128, 128),
    )
    assert kernels.of("embed", ["w"], ["eq"]) == "Gather"
    assert kernels.of("head", ["w"], ["y"]) == "MatMul"
    table = weight(np.int8, 128, 128).astype(np.float32)
    outputs = kernels.session.run({"ids": np.array([3, 5])})
    np.testing.assert_allclose(outputs["y"], table[[3, 5]] * 0.1 @ table, atol=0.01)
    assert not list(scratch().path.rglob("optimized*"))


def test_subgraphs_count(kernels_of):
    kernels = kernels_of(
        """g (bool c, float[2,64] x) => (float[2,64] y) {
            y = If(c) <
                then_branch = t () => (float[2,64] a) {
                    xq = QuantizeLinear(x, s, z)  [inner] i = MatMulInteger(xq, w, z)
                    a = Cast<to=1>(i) },
                else_branch = e () => (float[2,64] b) { b = Neg(x) }> }""",
        w=weight(np.int8, 64, 64),
    )
    assert kernels.counts["Neg"] == 1
    assert is_integer_kernel(kernels.of("", ["w"], []))
