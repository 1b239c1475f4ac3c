"""ONNX Runtime, behind the `Runtime` protocol."""

import functools
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx.parser
import onnx_ir as ir
import onnxruntime as ort
from google.protobuf.message import DecodeError

from quantcli.errors import InputError, ScratchError, UnknownOperatorError
from quantcli.graph.segments import is_large
from quantcli.graph.storage import scratch, scratch_folder
from quantcli.report_types import RuntimeInfo
from quantcli.runtimes.heap import release_freed_memory
from quantcli.runtimes.ort.blockwise import BlockwiseSession
from quantcli.runtimes.ort.custom_ops import current_libraries, register
from quantcli.runtimes.ort.half import without_bfloat16
from quantcli.runtimes.ort.kernels import OrtKernels
from quantcli.runtimes.ort.options import (
    Adjust,
    any_shape,
    exact_products,
    save_optimized,
    session_options,
    share_arena,
    unoptimized,
    without_arena,
)
from quantcli.runtimes.ort.session import OrtSession

_PRODUCT = """<ir_version: 8, opset_import: ["": 17]>
product (uint8[n, k] x, int8[k, m] w) => (int32[n, m] y) { y = MatMulInteger(x, w) }"""

# A session that has saved its graph keeps its weights twice: as they were read, and packed.
_WORTH_REOPENING_BYTES = 1 << 28


@dataclass(frozen=True)
class OnnxRuntime:
    label: object  # names the model in errors
    provider: str = "cpu"
    threads: int | None = None
    changes: tuple[Adjust, ...] = ()
    libraries: tuple[Path, ...] = field(default_factory=current_libraries)  # of custom operators

    @property
    def info(self) -> RuntimeInfo:
        return RuntimeInfo(name="onnxruntime", version=ort.__version__)

    def adjusted(self, *changes: Adjust) -> "OnnxRuntime":
        return replace(self, changes=(*self.changes, *changes))

    def for_segments_of(self, model: ir.Model) -> "OnnxRuntime":
        """The shared arena never shrinks, and a large model's check will need the room."""
        return self.adjusted(without_arena if is_large(model) else share_arena)

    def open(self, model: ir.Model | Path) -> OrtSession | BlockwiseSession:
        """A large float model runs a block at a time."""
        if isinstance(model, ir.Model) and is_large(model):
            return BlockwiseSession(model, self.adjusted(any_shape, without_arena).open_whole)
        return self.open_whole(model)

    def open_whole(self, model: ir.Model | Path) -> OrtSession:
        options = session_options(self.threads)
        options.log_severity_level = 4
        register(self.libraries, options)
        # Sessions take turns with each other and with NumPy; an idle one must not spin.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        for change in self.changes:
            change(options)
        if isinstance(model, ir.Model):
            model = without_bfloat16(model)
        return OrtSession(model, str(self.label), options, self.provider)

    def kernels(self, model: ir.Model | Path) -> OrtKernels:
        with scratch_folder() as folder:
            path = folder / "optimized.onnx"
            try:
                session = self.adjusted(partial(save_optimized, path)).open_whole(model)
                graph = onnx.load(path, load_external_data=False).graph
            except (ScratchError, UnknownOperatorError):
                raise
            except (InputError, DecodeError) as error:
                # The runtime's words for a full disk vary. If the model is at fault, this raises.
                self.open_whole(model)
                raise ScratchError.at(scratch().path, "no room for the optimized model") from error
            saved_bytes = sum(file.stat().st_size for file in folder.iterdir())
        if saved_bytes > _WORTH_REOPENING_BYTES:
            del session
            session = self.open_whole(model)
            release_freed_memory()
        return OrtKernels(session, graph, model)

    def without_saturation(self) -> "OnnxRuntime":
        """One whose sums of full-range int8 products are right: itself, unless they overflow."""
        return self.adjusted(exact_products) if _cpu_saturates() else self

    def evaluate(self, model: ir.Model) -> dict[str, Any]:
        """The outputs of a model that has no inputs, computed as it is written."""
        plain = replace(self, provider="cpu", threads=1, changes=(unoptimized,))
        return plain.open_whole(model).run({})


@functools.cache
def _cpu_saturates() -> bool:
    """Without VNNI, an x86 CPU's sums of uint8 x int8 products overflow 16 bits."""
    model = ir.from_proto(onnx.parser.parse_model(_PRODUCT))
    x = np.full((4, 64), 255, np.uint8)
    w = np.full((64, 4), 127, np.int8)
    found = OnnxRuntime("the CPU test", threads=1).open(model).run({"x": x, "w": w})["y"]
    return bool((found != x.astype(np.int32) @ w).any())
