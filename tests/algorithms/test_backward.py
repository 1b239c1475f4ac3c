"""The reverse pass, against differences of the real runtime's results."""

import numpy as np
import onnx
import pytest

from quantcli.algorithms.backward import Backward
from quantcli.algorithms.gradient_rules import RULES
from tests.graphs import as_proto, build, prepared, session

CONSTANTS = {
    "dense": (6, 4, 3, 2), "grouped": (6, 2, 3, 3), "each": (4, 1, 3, 3), "matrix": (6, 5),
    "vector": (6,), "head": (3, 120), "slopes": (4, 1, 1), "low": -0.5, "high": 0.7, "big": 9.0,
    "twice": np.float32([1, 1, 2, 3]), "sizes": [1, 3], "starts": [4, 1], "ends": [0, 3],
    "axes": [3, 1], "steps": [-2, 1], "picks": [[0, 3], [3, 1]], "outer": [3, 1, 1, 1, 1],
    "first": [0], "rows": [-1, 6],
}  # fmt: skip
BODIES = [
    "y = Conv <strides = [2, 1], pads = [1, 0, 2, 1], dilations = [1, 2]> (x, dense)",
    "y = Conv <group = 2> (x, grouped)",
    "y = Conv <group = 4, strides = [2, 2], pads = [1, 1, 1, 1]> (x, each)",
    "y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (x)",
    "g = Sigmoid(x) y = Mul(x, g)",
    "p = GlobalAveragePool(x) g = HardSigmoid(p) m = Mul(x, g) y = HardSwish(m)",
    "a = LeakyRelu <alpha = 0.3> (x) b = PRelu(a, slopes) c = Tanh(b) y = Clip(c, low, high)",
    "r = Relu(x) a = Add(r, big) d = Div(x, a) y = Sub(r, d)",
    "a, b = Split <axis = 1> (x, sizes) y = Concat <axis = 1> (b, x, b)",
    'y = Resize(x, "", twice)',
    "y = Slice(x, starts, ends, axes, steps)",
    "y = Gather <axis = 1> (x, picks)",
    "t = Transpose <perm = [0, 1, 3, 2]> (x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x)",
    "t = Transpose <perm = [2, 0, 1, 3]> (x) y = MatMul(t, matrix)",
    "r = Reshape(x, rows) y = MatMul(r, vector)",
    "f = Flatten(x) y = Gemm <transB = 1> (f, head)",
    "y = LayerNormalization(x, vector, vector)",
    "y = InstanceNormalization(x, gains, gains)",
    "m = ReduceMean <axes = [1, -1], keepdims = 0> (x) y = Expand(m, outer)",
    "u = Unsqueeze(x, first) s = Squeeze(u, first) y = Identity(s)",
    "y = com.microsoft.Gelu(x)",
]


def model_of(body):
    used = {k: v for k, v in (CONSTANTS | {"gains": (4,)}).items() if k in body}
    return prepared(build(f"(float[2,4,5,6] x) => (float[] y) {{ {body} }}", **used), fold=False)


@pytest.mark.parametrize("body", BODIES)
def test_a_gradient_predicts_the_change_of_the_output(body):
    model = model_of(body)
    backward = Backward(model, ["y"], ["x"])
    proto = as_proto(model)
    names = sorted(backward.needed - {"x", "y"})
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    runtime = session(proto, optimized=False)
    random = np.random.default_rng(0)
    # Values that lie apart, so that a small step seldom crosses a kink or a tie.
    x = random.permutation(np.linspace(-3.01, 3, 240, dtype=np.float32)).reshape(2, 4, 5, 6)
    tensors = dict(zip(["y", *names], runtime.run(None, {"x": x}), strict=True)) | {"x": x}
    seed = random.normal(size=tensors["y"].shape).astype(np.float32)
    gradient = dict(backward.run(tensors, {"y": seed}))["x"]
    steps = random.normal(size=(6, *x.shape)).astype(np.float32) / 1000
    ends = [[runtime.run(["y"], {"x": x + sign * step})[0] for sign in (1, -1)] for step in steps]
    measured = np.array([np.sum((up - down) * seed) / 2 for up, down in ends])
    predicted = (steps * gradient).reshape(6, -1).sum(1)
    assert np.linalg.norm(predicted - measured) < 0.03 * np.linalg.norm(measured)


def test_every_rule_is_tried():
    assert [op for op in RULES if not any(op in body for body in BODIES)] == []


def test_a_tensor_behind_an_unknown_operator_gets_no_gradient():
    model = model_of("a = Relu(x) b = Sin(a) c = Relu(b) d = Relu(x) y = Add(c, d)")
    assert Backward(model, ["y"], ["x", "a", "b", "c", "d"]).reached == {"b", "c", "d"}
