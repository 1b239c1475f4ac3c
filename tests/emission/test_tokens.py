"""A range for each token, against the same sums in NumPy."""

import numpy as np
import pytest

from quantcli.evaluation.layers import describe_layers
from quantcli.graph.load import load_model
from tests.graphs import build, on_integers, run, weight

RULES = [{"pattern": "layer", "precision": "int8-token"}]
LOUDNESS = np.float32([[1], [1000], [0], [0.001]])


@pytest.mark.parametrize("opset", [17, 18])
@pytest.mark.parametrize("body", ["p = MatMul(x, w) y = Add(p, b)", "y = Gemm(x, w, b)"])
def test_each_row_is_rounded_on_its_own_scale(body, opset):
    text = f"(float[n,16] x) => (float[n,8] y) {{ [layer] {body} }}"
    bias, x = weight(8) / 1000, weight(4, 16) * LOUDNESS
    result = on_integers(build(text, opset, w=(16, 8), b=bias), [{"x": x}], rules=RULES)
    step = np.maximum(np.abs(x).max(1, keepdims=True), 1e-9) / 127
    matrix = result.stored["w_int8"] * result.stored["w_scale"]
    wanted = np.rint(x / step) * step @ matrix + bias
    for optimized in (True, False):
        (found,) = run(result.path, [{"x": x}, {"x": x[:0]}], optimized)
        np.testing.assert_allclose(found, wanted.ravel(), rtol=1e-3)
    assert result.layers["layer"]["integer_kernel"]
    (written,) = describe_layers(load_model(result.path).model, None)
    assert written["precision"] == "int8-token"


@pytest.mark.parametrize(("activation", "zero_point"), [("Relu", 0), ("Gelu", 31)])
def test_a_row_after_an_activation_spends_its_steps_above_zero(activation, zero_point):
    text = f"(float[n,16] x) => (float[n,8] y, float[n,16] a) {{ a = {activation}(x) "
    x = weight(4, 16) * np.float32([[20], [1], [0], [100]])
    model = build(text + "[layer] y = MatMul(a, w) }", 20, w=(16, 8))
    result = on_integers(model, [{"x": x}], rules=RULES)
    found, rows = run(result.path, [{"x": x}])
    rows = rows.reshape(4, 16)
    least_step = 0.171 / zero_point if zero_point else 1e-9
    step = np.maximum(rows.max(1, keepdims=True) / (255 - zero_point), least_step)
    wanted = np.rint(rows / step) * step @ (result.stored["w_int8"] * result.stored["w_scale"])
    np.testing.assert_allclose(found, wanted.ravel(), rtol=1e-3, atol=1e-6)
