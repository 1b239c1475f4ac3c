"""Other runtimes' profiles: OpenVINO for real; TensorRT and QNN by their vendors' rules.

tests/real_runtimes has those two for real.
"""

import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.graph.awkward import CASES
from tests.graphs import batches, build, nodes, on_integers, run, sqnr

NETWORK = """(float[2,4,8,8] x) => (float[2,4,8] y) {
    [stem] a = Conv <pads = [1,1,1,1]> (x, w1, b) r = Relu(a)
    [depthwise] d = Conv <group = 8, pads = [1,1,1,1]> (r, w2, b) c = Clip(d, zero, six)
    [project] e = Conv(c, w3) [residual] s = Add(e, r)
    [join] j = Concat <axis = 1> (s, c) [mix] m = Conv <strides = [2,2]> (j, w4, b)
    p = MaxPool <kernel_shape = [2,2], strides = [2,2]> (m) g = Sigmoid(p) f = Reshape(g, rows)
    t = Transpose <perm = [0,2,1]> (f) [norm] n = LayerNormalization(t, gain, b)
    [dense] h = MatMul(n, w5) k = Add(h, b) y = Tanh(k)
}"""
WEIGHTS = {
    "w1": (8, 4, 3, 3), "w2": (8, 1, 3, 3), "w3": (8, 8, 1, 1), "w4": (8, 16, 2, 2), "w5": (8, 8),
    "b": (8,), "gain": np.linspace(0.5, 1, 8, dtype=np.float32), "zero": 0.0, "six": 6.0,
    "rows": [2, 8, 4],
}  # fmt: skip
LAYERS = ["stem", "depthwise", "project", "mix", "dense"]
# Between them, every path through the wiring.
AWKWARD = [
    "a weight shared by branches and the main graph",
    "loop",
    "transposed convolution",
    "a clamp after a sigmoid",
    "pool indices",
    "batch norm on its own",
    "resize with computed scales",
    "float16",
    "a weight on the left",
    "an embedding tied by a transpose",
    "a mask of the lowest float",
    "a square and a root",
    "a product that decides a shape",
]


class Wired:
    """A quantized model, to look up the Q and DQ around its nodes."""

    def __init__(self, target, **settings):
        self.result = on_integers(build(NETWORK, **WEIGHTS), target=target, **settings)
        self.nodes, self.stored = list(nodes(self.result.model.graph)), self.result.stored

    def node(self, name):
        return next(node for node in self.nodes if name in (node.name, node.op_type))

    def read(self, node, index):
        """The scale and zero point of the DQ that makes an input; None if none does."""
        return self._parameters("DequantizeLinear", lambda n: n.output[0] == node.input[index])

    def written(self, node):
        return self._parameters("QuantizeLinear", lambda n: n.input[0] == node.output[0])

    def _parameters(self, op, test):
        found = next((node for node in self.nodes if node.op_type == op and test(node)), None)
        return found and [self.stored[name] for name in found.input[1:]]


@pytest.fixture(scope="module")
def in_openvino():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "openvino_telemetry", None)  # it would report this import
        core = pytest.importorskip("openvino").Core()

    def outputs_and_precisions(result):
        settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
        model = core.compile_model(str(result.path), "CPU", settings)
        outputs = zip(*(model(batch).to_tuple() for batch in result.data), strict=True)
        kernels = (node.get_rt_info() for node in model.get_runtime_model().get_ordered_ops())
        return [np.concatenate([part.ravel() for part in parts]) for parts in outputs], [
            kernel["runtimePrecision"].astype(str)
            for kernel in kernels
            if kernel["layerType"].astype(str) in ("Convolution", "FullyConnected", "MatMul")
        ]

    return outputs_and_precisions


@pytest.mark.parametrize("effort", ["fast", "balanced"])
@pytest.mark.parametrize("target", ["openvino", "tensorrt", "qnn"])
def test_results_in_onnx_runtime(target, effort):
    result = Wired(target, effort=effort).result
    assert result.sqnr() > 22
    onnx.checker.check_model(result.model, full_check=True)


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize("target", ["tensorrt", "qnn"])
def test_awkward_models_in_onnx_runtime(target, name):
    assert on_integers(CASES[name].model, CASES[name].data, target=target).sqnr() > 25


def test_openvino_runs_every_layer_on_integers(in_openvino):
    result = Wired("openvino").result
    outputs, precisions = in_openvino(result)
    assert len(precisions) == len(LAYERS)
    assert set(precisions) <= {"u8", "i8"}
    assert sqnr(run(result.source, result.data), outputs) > 22


@pytest.mark.parametrize(
    "name",
    [
        "grouped convolution",
        "a convolution's output is the model's, and feeds others",
        "split and join",
        "a residual sum",
        "gemm with both transposed",
        "an embedding tied by a transpose",
        "float16",
    ],
)
def test_awkward_models_in_openvino(in_openvino, name):
    result = on_integers(CASES[name].model, CASES[name].data, target="openvino")
    outputs, precisions = in_openvino(result)
    assert sum(precision in ("u8", "i8") for precision in precisions) >= CASES[name].integer
    assert sqnr(run(result.source, result.data), outputs) > 25


@pytest.mark.parametrize(("groups", "inputs"), [(1, 32), (2, 3), (16, 1)])
def test_openvino_does_not_saturate(in_openvino, groups, inputs):
    shape = [1, groups * inputs, 5, 5]
    text = f"(float{shape} x) => (float[1,16,3,3] y) {{ y = Conv <group = {groups}> (x, w) }}"
    model = build(text, w=np.ones((16, inputs, 3, 3), np.float32))
    result = on_integers(model, [{"x": np.ones(shape, np.float32)}], target="openvino")
    np.testing.assert_allclose(in_openvino(result)[0][0], 9 * inputs, rtol=0.01)


def test_openvino_is_signed_only_for_feature_maps_and_leaves_norms_in_float():
    model = Wired("openvino")
    types = [model.read(model.node(name), 0)[1].dtype for name in LAYERS]
    assert types == [np.int8, np.uint8, np.uint8, np.uint8, np.uint8]
    assert model.read(model.node("norm"), 0) is None


def test_tensorrt_gets_symmetric_int8_on_inputs_only():
    model = Wired("tensorrt")
    for layer in map(model.node, LAYERS):
        (scale, zero), (scales, zeros) = model.read(layer, 0), model.read(layer, 1)
        assert (scale.shape, scales.shape) == ((), (8,))
        assert zero.dtype == zeros.dtype == np.int8
        assert not zero.any() and not zeros.any()
        assert all(model.stored[bias].dtype == np.float32 for bias in layer.input[2:])
        assert model.written(layer) is None
    residual = model.node("residual")
    assert [model.read(residual, index) is None for index in (0, 1)] == [True, False]


@pytest.mark.parametrize("target", ["tensorrt", "openvino"])
def test_only_standard_operators_are_written(target):
    model = build(
        """(float[n,8] x) => (float[n,8] y) {
            p = MatMul(x, w) d = Div(p, root) e = Erf(d) a = Add(e, one) m = Mul(p, a)
            y = Mul(m, half)
        }""",
        w=(8, 8), root=2**0.5, one=1.0, half=0.5,
    )  # fmt: skip
    result = on_integers(model, target=target)
    assert [entry.domain for entry in result.model.opset_import] == [""]
    assert result.sqnr() > 30


@pytest.mark.parametrize("effort", ["fast", "balanced"])
def test_qnn_gets_16_bits_around_every_operator(effort):
    model = Wired("qnn", effort=effort, without=["guard"])
    for node in model.nodes:
        if not node.op_type.endswith("izeLinear"):
            (scale, zero), (_, written) = model.read(node, 0), model.written(node)
            assert zero.dtype == written.dtype == np.uint16
            assert scale * 65535 >= 1e-4


def test_qnn_constants_have_the_types_that_its_kernels_take():
    model = Wired("qnn")
    assert model.read(model.node("dense"), 1)[0].shape == (8,)
    assert model.read(model.node("stem"), 1)[0].shape == (8,)
    for node in map(model.node, ["stem", "norm"]):
        (step, _), (weight_step, zero), (bias_step, *_) = (model.read(node, i) for i in range(3))
        assert zero.dtype.itemsize == 1
        np.testing.assert_allclose(bias_step, step * weight_step, rtol=1e-6)


def test_qnn_scales_that_are_fixed_or_shared():
    model = Wired("qnn")
    assert model.written(model.node("Sigmoid")) == [2**-16, 0]
    assert model.written(model.node("Tanh")) == [2**-15, 32768]
    for node in map(model.node, ["MaxPool", "Reshape", "Transpose"]):
        assert model.read(node, 0) == model.written(node)


@pytest.mark.parametrize(("opset", "domain"), [(17, "com.microsoft"), (21, "")])
def test_qnn_takes_16_bit_operators_from_where_the_opset_has_them(opset, domain):
    result = on_integers(build(NETWORK, opset, **WEIGHTS), target="qnn")
    assert {n.domain for n in result.model.graph.node if n.op_type == "QuantizeLinear"} == {domain}
    assert result.sqnr() > 22


def test_qnn_warns_of_dynamic_shapes_and_control_flow():
    looped = " ".join(on_integers(CASES["loop"].model, target="qnn").report["warnings"])
    assert "needs static shapes" in looped
    assert "runs no If, Loop or Scan" in looped
    assert not any("QNN needs" in text for text in Wired("qnn").result.report["warnings"])


@pytest.mark.parametrize("settings", [{"target": "qnn"}, {"float_type": "fp16"}], ids=str)
@pytest.mark.parametrize(
    "masking",
    [
        "off = Sub(one, keep) bias = Mul(off, big) masked = Add(scores, bias)",
        "on = Cast <to = 9> (keep) masked = Where(on, scores, big)",
    ],
)
def test_a_mask_still_masks_when_calibration_saw_no_padding(masking, settings):
    model = build(
        f"""(float[2,8] x, float[2,8] keep) => (float[2,8] y) {{
            scores = MatMul(x, w) {masking} y = Softmax(masked)
        }}""",
        w=(8, 8),
        one=np.float32(1),
        big=np.float32(-3.4e38),
    )
    data = [batch | {"keep": np.ones((2, 8), np.float32)} for batch in batches(model)]
    result = on_integers(model, data, **settings)
    padded = data[0] | {"keep": np.float32([[1] * 3 + [0] * 5, [0] * 8])}
    (y,) = onnxruntime.InferenceSession(result.path).run(None, padded)
    np.testing.assert_allclose(y[0, 3:], 0, atol=1e-4)
    np.testing.assert_allclose(y[1], 1 / 8, atol=1e-3)
