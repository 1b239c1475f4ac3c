import numpy as np
import onnx_ir as ir

from quantcli.evaluation.structure import large_float_weights
from quantcli.report import terminal_view
from tests.graphs import build, quantized


def test_a_large_float_weight_is_found_under_any_operator_and_scales_are_not():
    arrays = {
        "experts": np.zeros((4, 32, 32), np.float16),
        "small": np.zeros((4, 4), np.float32),
        "codes": np.zeros((64, 128), np.int8),
        "scales": np.zeros((64, 32), np.float32),
        "half_scales": np.zeros((64, 64), np.float16),
    }
    stored = {name: ir.val(name, const_value=ir.tensor(array)) for name, array in arrays.items()}
    read = ir.node("Identity", [stored["codes"]])
    widened = ir.node("Cast", [stored["half_scales"]])
    nodes = [
        read,
        widened,
        ir.node("MatMulNBits", [*read.outputs, *widened.outputs]),
        ir.node("Unheard", [stored["experts"], stored["small"]]),
        ir.node("DequantizeLinear", [stored["codes"], stored["scales"]]),
    ]
    graph = ir.Graph([], [], nodes=nodes, initializers=list(stored.values()))
    assert large_float_weights(ir.Model(graph, ir_version=10)) == [
        {"name": "experts", "dtype": "float16", "shape": [4, 32, 32], "bytes": 8192}
    ]


def test_the_summary_names_a_weight_that_belongs_to_no_layer():
    model = build(
        "(float[n,32,32] x) => (float[n,32,32] y) { a = MatMul(x, w) y = Max(a, floor) }",
        w=(32, 32),
        floor=(32, 32),
    )
    summary = terminal_view.render(quantized(model, effort="fast").report)
    (line,) = (line for line in summary.splitlines() if "In float" in line)
    assert line.endswith("floor (4.10 kB); mostly outside the layers that can be quantized")


def test_a_weight_stored_in_16_bits_is_given_its_layers_reason():
    model = build(
        """(float[n,64] x) => (float[n,64] y) {
            [first] a = MatMul(x, v) b = Tanh(a) [second] y = MatMul(b, w)
        }""",
        v=(64, 64),
        w=(64, 64),
    )
    rules = [{"pattern": "first", "precision": "fp16"}]
    summary = terminal_view.render(quantized(model, effort="fast", rules=rules).report)
    (line,) = (line for line in summary.splitlines() if "In float" in line)
    assert "(8.19 kB); mostly for the reason" in line
