"""Post-training quantization for ONNX models."""

import os
import sys
from importlib import import_module

TYPE_CHECKING = False  # importing `typing` would delay the command line's catching of Ctrl-C
if TYPE_CHECKING:
    from quantcli.calibration.monitor import Monitor
    from quantcli.config import Config, Rule
    from quantcli.errors import InputError
    from quantcli.pipeline.calibrate import calibrate
    from quantcli.pipeline.compare import compare
    from quantcli.pipeline.load import load
    from quantcli.pipeline.quantize import quantize

__version__ = "0.1.0"
__all__ = ["Config", "InputError", "Monitor", "Rule", "calibrate", "compare", "load", "quantize"]

# Imported on first use, so that `quantcli --help` loads neither onnx nor onnxruntime.
_HOMES = {
    "Config": "config",
    "InputError": "errors",
    "Monitor": "calibration.monitor",
    "Rule": "config",
    "calibrate": "pipeline.calibrate",
    "compare": "pipeline.compare",
    "load": "pipeline.load",
    "quantize": "pipeline.quantize",
}

# ONNX Runtime's telemetry goes off, unless the user has chosen. It reads this as it is imported.
if "ORT_DISABLE_TELEMETRY" not in os.environ:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if _runtime := sys.modules.get("onnxruntime"):
        _runtime.disable_telemetry_events()


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'quantcli' has no attribute {name!r}")
    return getattr(import_module(f"quantcli.{_HOMES[name]}"), name)
