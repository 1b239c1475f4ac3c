"""A small classifier, and copies of it that ONNX Runtime's own tools quantized."""

from types import SimpleNamespace

import numpy as np
import onnx
import onnx.parser
from onnx.numpy_helper import from_array
from onnxruntime import quantization

GRAPH = """<ir_version: 10, opset_import: ["": 21]>
classifier (float[n,3,8,8] x) => (float[n,10] y) {
    [stem] a = Conv(x, w1)
    [relu1] b = Relu(a)
    [middle] c = Conv(b, w2)
    [relu2] d = Relu(c)
    [flatten] e = Flatten(d)
    [head] y = MatMul(e, w3)
}"""
SAMPLES = np.random.default_rng(1).normal(size=(24, 3, 8, 8)).astype(np.float32)
BATCHES = [{"x": part} for part in np.split(SAMPLES, 3)]


def classifier(path, noisy=None, text=GRAPH):
    """`noisy` names a weight to disturb."""
    rng, model = np.random.default_rng(0), onnx.parser.parse_model(text)
    for name, shape in {"w1": (8, 3, 3, 3), "w2": (8, 8, 3, 3), "w3": (128, 10)}.items():
        weight = rng.normal(size=shape) + rng.normal(size=shape) * 0.5 * (name == noisy)
        model.graph.initializer.append(from_array(weight.astype(np.float32), name))
    onnx.save(model, path)
    return path


def quantized(source, path, form="QDQ"):
    if form == "dynamic":
        quantization.quantize_dynamic(source, path, op_types_to_quantize=["MatMul"])
        return path
    batches = iter(BATCHES)
    quantization.quantize_static(
        source,
        path,
        SimpleNamespace(get_next=lambda: next(batches, None)),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType.QUInt8,
        reduce_range=True,
    )
    return path
