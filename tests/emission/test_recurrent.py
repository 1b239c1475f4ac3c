import numpy as np
import pytest

from tests.graphs import build, on_integers, weight


def lstm(hidden=64, inputs=8, direction="forward"):
    count = 2 if direction == "bidirectional" else 1
    node = f'[cell] y, h, c = LSTM <hidden_size = {hidden}, direction = "{direction}"> (x, w, r, b)'
    text = f"(float[5,n,{inputs}] x) => (float[] y, float[] h, float[] c) {{ {node} }}"
    w, r = (weight(count, 4 * hidden, size) * 16 for size in (inputs, hidden))
    # Weights of one sign are those whose pairs would saturate.
    return build(text, w=np.abs(w), r=r, b=weight(count, 8 * hidden) / 4)


@pytest.mark.parametrize("mode", ["static", "dynamic"])
@pytest.mark.parametrize(("inputs", "direction"), [(8, "reverse"), (7, "bidirectional")])
def test_a_wide_lstm_runs_on_its_integer_kernel(inputs, direction, mode):
    result = on_integers(lstm(64, inputs, direction), mode=mode)
    assert result.kernels == {"DynamicQuantizeLSTM": 1}
    assert [layer["precision"] for layer in result.report["layers"]] == ["int8-dynamic"] * 2
    assert result.sqnr() > 28


@pytest.mark.parametrize(
    ("hidden", "settings"), [(16, {}), (64, {"exclude": ["^r$"]}), (64, {"target": "openvino"})]
)
def test_any_other_lstm_computes_in_float(hidden, settings):
    result = on_integers(lstm(hidden), **settings)
    assert result.kernels["LSTM"] == 1
    stored = "fp16" if "target" in settings else "int8-weights"
    assert result.report["layers"][0]["precision"] == stored
    assert result.sqnr() > 28
