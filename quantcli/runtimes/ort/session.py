"""Open ONNX Runtime sessions, and turn the runtime's failures into clear errors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir
import onnxruntime as ort

from quantcli.errors import InputError, RunError, first_line
from quantcli.graph.load import load_model
from quantcli.runtimes.heap import release_freed_memory
from quantcli.runtimes.ort.custom_ops import refuse_unknown_operator
from quantcli.runtimes.ort.releases import installed, needs, release_text
from quantcli.runtimes.skeleton import as_file

_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
# TF32 would make the float reference inexact, and an exhaustive search is redone for each shape.
_PROVIDER_OPTIONS = {"cuda": {"use_tf32": "0", "cudnn_conv_algo_search": "HEURISTIC"}}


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
            shapes = ", ".join(
                f"{name} {list(getattr(value, 'shape', ()))}" for name, value in feed.items()
            )
            raise RunError(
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
    # A plug-in, such as QNN's, is named in the options alone.
    providers = None if options.has_providers() else [(name, _PROVIDER_OPTIONS.get(provider, {}))]
    release_freed_memory()
    with as_file(model) as path:
        try:
            runtime = ort.InferenceSession(str(path), options, providers, enable_fallback=False)
        except Exception as error:  # the runtime's errors share no base class
            _refuse_too_new(model, label)
            refuse_unknown_operator(label, error)
            cause = first_line(error).replace(f"Load model from {path} failed:", "")
            raise InputError(
                f"{label}: ONNX Runtime {ort.__version__} cannot load it. Install a later one, or "
                f"export it again with operators that this one has. It says: {cause}"
            ) from error
    if name not in runtime.get_providers():
        raise InputError(
            f"--provider {provider}: {name} is installed but did not start. Check the driver, "
            "CUDA and cuDNN."
        )
    return runtime


def _refuse_too_new(model: ir.Model | Path, label: str) -> None:
    """The runtime's own words for this seldom name the cause."""
    release, what = needs(load_model(model).model if isinstance(model, Path) else model)
    if release > installed():
        raise InputError(
            f"{label}: has {what}, which needs ONNX Runtime {release_text(release)}, and this is "
            f"{ort.__version__}. Run `pip install --upgrade onnxruntime`."
        )
