"""Opens a model in ONNX Runtime or OpenVINO, with the settings that a user would get."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import onnxruntime

from benchmarks.arrays import Array, Batch

Run: TypeAlias = Callable[[Batch], list[Array]]
Runtime: TypeAlias = Callable[[Path], Run]

WEIGHTED_LAYERS = {"Convolution", "Deconvolution", "FullyConnected", "MatMul"}


def open_session(model: Path, threads: int = 0) -> onnxruntime.InferenceSession:
    """With no number of threads, the runtime chooses."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Sessions take turns here; an idle one must not spin on another's cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])


def ort(model: Path) -> Run:
    session = open_session(model)
    return lambda batch: session.run(None, batch)


def ort_one_thread(model: Path) -> Run:
    """For runs that are not timed, of which several may share the machine."""
    session = open_session(model, threads=1)
    return lambda batch: session.run(None, batch)


def compile_for_openvino(model: Path) -> Any:
    """On some CPUs its default computes floats in 16 bits, which a model must then beat."""
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it reports each import
    from openvino import Core

    return Core().compile_model(model, "CPU")


def openvino(model: Path) -> Run:
    compiled = compile_for_openvino(model)
    return lambda batch: list(compiled(dict(batch)).to_tuple())


def openvino_kernels(model: Path, batch: Batch) -> dict[str, float]:
    """How many convolutions and matrix products OpenVINO runs, and how many on integers."""
    compiled = compile_for_openvino(model)
    compiled(dict(batch))  # with dynamic shapes, kernels are picked on the first run
    layers = [node.get_rt_info() for node in compiled.get_runtime_model().get_ordered_ops()]
    precisions = [
        layer["runtimePrecision"].astype(str)
        for layer in layers
        if layer["layerType"].astype(str) in WEIGHTED_LAYERS
    ]
    return {"integer_layers": sum(p in ("u8", "i8") for p in precisions), "layers": len(precisions)}
