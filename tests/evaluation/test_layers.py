import numpy as np
import onnx.parser
import onnx_ir as ir
import pytest
from onnx.numpy_helper import from_array

from quantcli.evaluation.layers import describe_layers
from quantcli.runtimes.ort import OnnxRuntime

NBITS = "com.microsoft.MatMulNBits<K=32, N=32, bits=4, block_size=32>"


@pytest.mark.parametrize(
    ("body", "dtype", "shape", "precision", "kernel"),
    [
        ("v = Cast<to=1>(w) y = MatMul(x, v)", np.float16, (32, 32), "fp16", "MatMul"),
        (
            "u = Cast<to=1>(w) v = Mul(u, s) y = MatMul(x, v)",
            np.int8,
            (32, 32),
            "int8-weights",
            "MatMul",
        ),
        (f"y = {NBITS}(x, w, s)", np.uint8, (32, 1, 16), "int4", "MatMulNBits"),
        ("v = Transpose(w) y = Gemm(x, v)", np.float32, (32, 32), "float32", "Gemm"),
    ],
)
def test_weights_are_found_behind_their_decoding(body, dtype, shape, precision, kernel):
    proto = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
        f"g (float[2,32] x) => (float[2,32] y) {{ {body} }}"
    )
    weights = {"w": np.ones(shape, dtype), "s": np.full(32, 0.5, np.float32)}
    proto.graph.initializer.extend(from_array(array, name) for name, array in weights.items())
    model = ir.from_proto(proto)
    (layer,) = describe_layers(model, OnnxRuntime("model").kernels(model))
    assert (layer["weight"], layer["parameters"], layer["input"]) == ("w", 1024, "x")
    assert (layer["precision"], layer["kernel"]) == (precision, kernel)
