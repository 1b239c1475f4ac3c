"""Open ONNX Runtime sessions, and turn the runtime's failures into clear errors."""

import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxruntime as ort

from quantcli.errors import InputError, first_line
from quantcli.files import is_utf8
from quantcli.graph.load import load_model
from quantcli.graph.protos import external_fields, point_at, tensor_protos, to_proto
from quantcli.graph.storage import FileTensor, byte_chunks, scratch, spill, write_scratch
from quantcli.runtimes.ort.custom_ops import refuse_unknown_operator

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
_scratch_copies: weakref.WeakKeyDictionary[FileTensor, FileTensor] = weakref.WeakKeyDictionary()


class OrtSession:
    """A model ready to run. `label` names it in errors."""

    def __init__(
        self, model: ir.Model | Path, label: str, options: ort.SessionOptions, provider: str
    ) -> None:
        self.label = label
        self.runtime = open_runtime(model, label, options, provider)
        self.outputs: list[str] = [port.name for port in self.runtime.get_outputs()]

    def run(self, feed: Mapping[str, Any]) -> dict[str, Any]:
        """Every output by name: arrays, or lists of them for sequences."""
        try:
            return dict(zip(self.outputs, self.runtime.run(None, dict(feed)), strict=True))
        except Exception as error:  # the runtime's errors share no base class
            shapes = ", ".join(f"{k} {list(getattr(v, 'shape', ()))}" for k, v in feed.items())
            raise InputError(
                f"{self.label}: cannot run a batch with {shapes[:200]}. Check that the data fits "
                f"the model (see `quantcli inspect`). ONNX Runtime says: {first_line(error)}"
            ) from error


def require_provider(provider: str) -> str:
    name = _PROVIDERS[provider]
    if name not in ort.get_available_providers():
        raise InputError(
            f"--provider {provider}: this ONNX Runtime has no {name}. Run `pip uninstall "
            "onnxruntime`, then `pip install 'onnxruntime-gpu[cuda,cudnn]'`."
        )
    return name


def open_runtime(
    model: ir.Model | Path, label: str, options: ort.SessionOptions, provider: str = "cpu"
) -> ort.InferenceSession:
    name = require_provider(provider)
    if provider == "cuda":
        ort.preload_dlls()
    if isinstance(model, Path) and not is_utf8(model):
        model = load_model(model).model
    path = model if isinstance(model, Path) else _write_skeleton(model)
    try:
        runtime = ort.InferenceSession(str(path), options, providers=[name], enable_fallback=False)
    except Exception as error:  # the runtime's errors share no base class
        refuse_unknown_operator(label, error)
        cause = first_line(error).replace(f"Load model from {path} failed:", "")
        raise InputError(
            f"{label}: ONNX Runtime cannot load it. Export it again, with operators that the "
            f"runtime has. It says: {cause}"
        ) from error
    finally:
        if path is not model:
            path.unlink()
    if name not in runtime.get_providers():
        raise InputError(
            f"--provider {provider}: {name} is installed but did not start. Check the driver, "
            "CUDA and cuDNN."
        )
    return runtime


def _write_skeleton(model: ir.Model) -> Path:
    """Write the graph alone; the runtime maps its weights from the scratch files beside it."""
    proto, tensors = to_proto(model)
    for header in tensor_protos(proto):
        if fields := external_fields(header):
            tensor = _in_scratch(tensors[fields["location"]])
            point_at(header, str(tensor.location), 0, tensor.nbytes)
    path = scratch().new_file(".onnx")
    write_scratch(path, [proto.SerializeToString()])
    return path


def _in_scratch(tensor: FileTensor) -> FileTensor:
    if Path(tensor.base_dir) == scratch().path:
        return tensor
    if tensor not in _scratch_copies:
        _scratch_copies[tensor] = spill(byte_chunks(tensor), tensor.dtype, tensor.shape.numpy())
    return _scratch_copies[tensor]
