"""Quantize with a peer: python -m benchmarks.peers WORKLOAD_FOLDER PEER OUT.onnx

This runs in the peers' own environment, so it imports nothing from the project.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

TRANSFORMERS = {"vit", "minilm", "distilbert", "reranker", "wav2vec2"}


def batches(folder: Path) -> Iterator[dict[str, Any]]:
    return (dict(np.load(file)) for file in sorted((folder / "calib").glob("*.npz")))


def load_per_channel_ready(folder: Path) -> onnx.ModelProto:
    """Per-channel scales need opset 13, and neither peer converts by itself."""
    model = onnx.load(folder / "model.onnx")
    if model.opset_import[0].version < 13:
        return onnx.version_converter.convert_version(model, 13)
    return model


def ort_static(folder: Path, out: Path, **options: object) -> None:
    """With no options this is ONNX Runtime's default: min and max, signed, a scale a tensor."""
    from onnxruntime import quantization

    stream = batches(folder)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Any] | None:
            return next(stream, None)

    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch) / "source.onnx"
        prepared = Path(scratch) / "prepared.onnx"
        onnx.save(load_per_channel_ready(folder), source)
        quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(prepared, out, Reader(), **options)


def ort_tuned(folder: Path, out: Path, **options: object) -> None:
    from onnxruntime.quantization import CalibrationMethod, QuantType

    ort_static(
        folder,
        out,
        calibrate_method=CalibrationMethod.MinMax,
        activation_type=QuantType.QUInt8,
        per_channel=True,
        reduce_range=True,
        **options,
    )


def ort_matmul(folder: Path, out: Path) -> None:
    products = ["MatMul", "Gemm"]
    extra = {"MatMulConstBOnly": True, "OpTypesToExcludeOutputQuantization": products}
    ort_tuned(folder, out, op_types_to_quantize=products, extra_options=extra)


def ort_dynamic(folder: Path, out: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(folder / "model.onnx", out, per_channel=True, reduce_range=True)


def ort_int4(folder: Path, out: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    model = onnx.load(folder / "model.onnx")
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=False, accuracy_level=4)
    quantizer.process()
    Path(f"{out}.data").unlink(missing_ok=True)  # onnx appends to a data file that exists
    quantizer.model.save_model_to_file(str(out), True)


def nncf_static(folder: Path, out: Path, seven_bits: bool = False) -> None:
    import nncf

    model = load_per_channel_ready(folder)
    options = {}
    if folder.name in TRANSFORMERS:
        options["model_type"] = nncf.ModelType.TRANSFORMER
    if seven_bits:
        options["advanced_parameters"] = nncf.AdvancedQuantizationParameters(
            overflow_fix=nncf.OverflowFix.ENABLE
        )
    onnx.save(nncf.quantize(model, nncf.Dataset(list(batches(folder))), **options), out)


def stored_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            elif attribute.HasField("g"):
                yield from stored_tensors(attribute.g)


def rounded(folder: Path, out: Path, bits: int) -> None:
    """Weights on a grid of so many bits, kept as floats: a known dose of damage for any model."""
    model = onnx.load(folder / "model.onnx")
    for tensor in stored_tensors(model.graph):
        values = onnx.numpy_helper.to_array(tensor)
        is_weight = values.dtype == np.float32 and values.squeeze().ndim > 1
        if is_weight and values.any():
            step = np.abs(values).max() / (2 ** (bits - 1) - 1)
            on_grid = np.round(values / step) * step
            tensor.CopyFrom(onnx.numpy_helper.from_array(on_grid, tensor.name))
    onnx.save(model, out)


PEERS: dict[str, Callable[[Path, Path], None]] = {
    "ort-default": ort_static,
    "ort-tuned": ort_tuned,
    "ort-matmul": ort_matmul,
    "ort-dynamic": ort_dynamic,
    "ort-int4": ort_int4,
    **{f"rounded-{bits}bit": partial(rounded, bits=bits) for bits in (3, 4, 10, 14)},
    "nncf": nncf_static,
    "nncf-7bit": partial(nncf_static, seven_bits=True),
}

if __name__ == "__main__":
    PEERS[sys.argv[2]](Path(sys.argv[1]), Path(sys.argv[3]))
