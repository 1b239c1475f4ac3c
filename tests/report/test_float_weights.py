import numpy as np
import onnx_ir as ir

from quantcli.evaluation.structure import large_float_weights


def test_a_large_float_weight_is_found_under_any_operator_and_scales_are_not():
    arrays = {
        "experts": np.zeros((4, 32, 32), np.float16),
        "small": np.zeros((4, 4), np.float32),
        "codes": np.zeros((64, 128), np.int8),
        "scales": np.zeros((64, 32), np.float32),
    }
    stored = {name: ir.val(name, const_value=ir.tensor(array)) for name, array in arrays.items()}
    nodes = [
        ir.node("Unheard", [stored["experts"], stored["small"]]),
        ir.node("DequantizeLinear", [stored["codes"], stored["scales"]]),
    ]
    graph = ir.Graph([], [], nodes=nodes, initializers=list(stored.values()))
    assert large_float_weights(ir.Model(graph, ir_version=10)) == [
        {"name": "experts", "dtype": "float16", "shape": [4, 32, 32], "bytes": 8192}
    ]
