"""OpenVINO's CPU plug-in, behind the `Runtime` protocol."""

import functools
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import onnx_ir as ir

from quantcli.arrays import Batch
from quantcli.errors import TargetError, first_line
from quantcli.report_types import OperatorTime, RuntimeInfo
from quantcli.runtimes.skeleton import as_file

_CONVERTER = "openvino.tools.ovc"
_LAYERS = ("Convolution", "Deconvolution", "FullyConnected", "MatMul", "RNNSeq", "RNNCell")
_NO_WORK = ("Const", "Input", "Output")


@dataclass(frozen=True)
class OpenVino:
    """With the defaults that a user gets, so a CPU that has 16-bit floats computes in them."""

    label: object  # names the model in errors
    threads: int | None = None

    @property
    def info(self) -> RuntimeInfo:
        return RuntimeInfo(name="openvino", version=version("openvino"))

    def open(self, model: ir.Model | Path, *, profiles: bool = False) -> "OpenVinoSession":
        settings = {"PERF_COUNT": profiles, "INFERENCE_NUM_THREADS": self.threads or 0}
        with as_file(model) as path:
            try:
                core = _core()
                compiled = core.compile_model(core.read_model(path), "CPU", settings)
            except Exception as error:  # its errors share no base class
                raise TargetError(
                    f"{self.label}: OpenVINO cannot load it. It says: {_cause(error)}"
                ) from error
        return OpenVinoSession(compiled, self.label, model)

    def kernels(self, model: ir.Model | Path) -> "OpenVinoKernels":
        return OpenVinoKernels(self.open(model))

    def operator_times(self, model: ir.Model, batches: Sequence[Batch]) -> list[OperatorTime]:
        """Slowest first. Its counters hold each node's mean over the runs."""
        session = self.open(model, profiles=True)
        for batch in batches:
            session.run(batch)
        seconds: defaultdict[str, float] = defaultdict(float)
        nodes = Counter[str]()
        for node in session.request.profiling_info:
            if node.real_time:
                seconds[node.node_type] += node.real_time.total_seconds()
                nodes[node.node_type] += 1
        total = sum(seconds.values())
        return [
            OperatorTime(op=op, nodes=nodes[op], ms=1e3 * time, share=time / total)
            for op, time in sorted(seconds.items(), key=lambda item: -item[1])
        ]


class OpenVinoSession:
    def __init__(self, compiled: Any, label: object, source: object) -> None:
        self.compiled = compiled
        self.request = compiled.create_infer_request()
        self._label = label
        self._source = source  # OpenVINO maps its scratch files
        self._inputs = {name for port in compiled.inputs for name in port.names}

    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        used = {name: array for name, array in feed.items() if name in self._inputs}
        try:
            results = self.request.infer(used, share_inputs=False)
        except Exception as error:  # its errors share no base class
            raise TargetError(
                f"{self._label}: OpenVINO cannot run a batch. It says: {_cause(error)}"
            ) from error
        return {name: array for port, array in results.items() for name in port.names}


class OpenVinoKernels:
    """A layer's kernel is named with the type that it computes in, as "Convolution u8"."""

    def __init__(self, session: OpenVinoSession) -> None:
        self.session = session
        self.warnings: list[str] = []

    @property
    def counts(self) -> dict[str, int]:
        return dict(Counter(kernel for kernel, _ in self._nodes).most_common())

    def of(self, node: str, weights: Iterable[str], outputs: Iterable[str]) -> str | None:
        for name in (node, *outputs):
            if name in self._by_source:
                return self._by_source[name]
        return None

    def is_integer(self, kernel: str) -> bool:
        return kernel.endswith((" u8", " i8"))

    @functools.cached_property
    def _nodes(self) -> list[tuple[str, list[str]]]:
        """Each kernel, with the names of the source nodes that it stands for."""
        nodes = []
        for node in self.session.compiled.get_runtime_model().get_ordered_ops():
            facts = node.get_rt_info()
            kernel = facts["layerType"].astype(str)
            if kernel in _NO_WORK:
                continue
            if kernel in _LAYERS:
                kernel += " " + facts["runtimePrecision"].astype(str)
            nodes.append((kernel, facts["originalLayersNames"].astype(str).split(",")))
        return nodes

    @functools.cached_property
    def _by_source(self) -> dict[str, str]:
        # A convolution's bias is a node of its own, which takes the source's name.
        return {
            name.removesuffix("/WithoutBiases"): kernel
            for kernel, sources in self._nodes
            for name in sources
            if kernel.startswith(_LAYERS)
        }


@functools.cache
def _core() -> Any:
    """OpenVINO's converter reports every import to Intel, and the package does without it."""
    hidden = _CONVERTER not in sys.modules
    if hidden:
        sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        return import_module("openvino").Core()
    finally:
        if hidden:
            del sys.modules[_CONVERTER]


def _cause(error: Exception) -> str:
    """Without the lines that only say where in its source the error passed."""
    lines = [line for line in str(error).splitlines() if not line.startswith("Exception from")]
    return first_line(Exception(" ".join(lines)))
