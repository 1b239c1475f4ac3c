"""Qualcomm's HTP compiler and its emulator, through ONNX Runtime's QNN plug-in."""

import functools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxruntime as ort

from quantcli.errors import InputError, ScratchError, TargetError, first_line
from quantcli.graph.edit import producer
from quantcli.graph.load import load_model
from quantcli.graph.operators import Trait, operator_named
from quantcli.report_types import RuntimeInfo
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.session import OrtSession

_PROVIDER = "QNNExecutionProvider"
# Snapdragon 8 Gen 2. The compiler's default is older, and builds no Where or Expand of a mask.
_CHIP = {"soc_model": "43", "htp_arch": "73"}


@dataclass(frozen=True)
class Qnn:
    label: object  # names the model in errors
    threads: int | None = None

    @property
    def info(self) -> RuntimeInfo:
        return RuntimeInfo(name="qnn", version=version("onnxruntime-qnn"))

    def open(self, model: ir.Model | Path) -> "QnnSession":
        model = load_model(model).model if isinstance(model, Path) else model
        if not all(port.shape and port.shape.is_static() for port in model.graph.inputs):
            raise TargetError(f"{self.label}: QNN compiles only static shapes. Give --shape.")
        runtime = OnnxRuntime(self.label, threads=self.threads).adjusted(_on_the_htp)
        with _silenced(self.label, "compile it"):
            return QnnSession(runtime.open_whole(model))

    def kernels(self, model: ir.Model | Path) -> "QnnKernels":
        model = load_model(model).model if isinstance(model, Path) else model
        return QnnKernels(self.open(model), model)


@dataclass(frozen=True)
class QnnSession:
    inner: OrtSession

    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        with _silenced(self.inner.label, "run a batch"):
            return self.inner.run(feed)


class QnnKernels:
    """A kernel is named for where it runs, as "HTP Conv" or "CPU Softmax".

    The HTP computes a layer whose operands are not all quantized in float16: "HTP Conv fp16".
    """

    def __init__(self, session: QnnSession, model: ir.Model) -> None:
        self.session = session
        self._in_half = {node.name for node in model.graph if _has_float_operand(node)}
        nodes = [
            (node.name, "HTP" if part.ep_name == _PROVIDER else "CPU", node.op_type)
            for part in session.inner.runtime.get_provider_graph_assignment_info()
            for node in part.get_nodes()
            if Trait.QDQ not in operator_named(node.op_type).traits
        ]
        self._by_name = {name: f"{place} {op}" for name, place, op in nodes}
        self.counts = dict(Counter(f"{place} {op}" for _, place, op in nodes).most_common())
        left = Counter(op for _, place, op in nodes if place == "CPU")
        listing = ", ".join(f"{count} {op}" for op, count in left.most_common())
        self.warnings: list[str] = []
        if left:
            self.warnings.append(f"QNN leaves {left.total()} node(s) to the CPU: {listing}.")

    def of(self, node: str, weights: Iterable[str], outputs: Iterable[str]) -> str | None:
        kernel = self._by_name.get(node) or self._by_name.get(f"{node}/MatMulAddFusion")
        if kernel and kernel.startswith("HTP") and node in self._in_half:
            return f"{kernel} fp16"
        return kernel

    def is_integer(self, kernel: str) -> bool:
        return kernel.startswith("HTP") and not kernel.endswith(" fp16")


def _has_float_operand(layer: ir.Node) -> bool:
    for operand in layer.inputs[: 1 if layer.op_type == "Gather" else 2]:
        transpose = producer(operand, "Transpose")
        source = transpose.inputs[0] if transpose else operand
        maker = source.producer() if source else None
        if maker is None or maker.op_type != "DequantizeLinear":  # in either domain
            return True
    return False


def _on_the_htp(options: ort.SessionOptions) -> None:
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    backend = import_module("onnxruntime_qnn").get_qnn_htp_path()
    options.add_provider_for_devices(_devices(), {"backend_path": backend, **_CHIP})


@functools.cache
def _devices() -> list[Any]:
    library = import_module("onnxruntime_qnn").get_library_path()
    if all(device.ep_name != _PROVIDER for device in ort.get_ep_devices()):
        ort.register_execution_provider_library(_PROVIDER, library)
    return [device for device in ort.get_ep_devices() if device.ep_name == _PROVIDER]


@contextmanager
def _silenced(label: object, job: str) -> Iterator[None]:
    """The compiler prints its progress straight to the process's streams, where --json goes."""
    saved = {stream: os.dup(stream) for stream in (1, 2)}
    try:
        with Path(os.devnull).open("wb") as nowhere:
            for stream in saved:
                os.dup2(nowhere.fileno(), stream)
        yield
    except ScratchError:
        raise
    except InputError as error:
        cause = first_line(error.__cause__ or error)
        raise TargetError(f"{label}: QNN cannot {job}. It says: {cause}") from error
    finally:
        for stream, copy in saved.items():
            os.dup2(copy, stream)
            os.close(copy)
