"""Build a TensorRT engine, which takes no GPU, to learn whether a model can be deployed there."""

import json
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx_ir as ir

from quantcli.errors import TargetError, first_line
from quantcli.runtimes.skeleton import as_file

_MOST_SECONDS = 900


def build_engine(model: ir.Model | Path, label: object, shapes: Mapping[str, Sequence[int]]) -> str:
    """For inputs of these shapes. Gives the name of the TensorRT that built it.

    The builder gets a process of its own, because a graph that it dislikes can abort it.
    """
    script = Path(__file__).with_name("build.py")
    with as_file(model) as path:
        command = [sys.executable, "-P", str(script), str(path), json.dumps(shapes)]
        try:
            built = subprocess.run(
                command, capture_output=True, text=True, errors="replace", timeout=_MOST_SECONDS
            )
        except subprocess.TimeoutExpired as error:
            raise TargetError(
                f"{label}: TensorRT built no engine in {_MOST_SECONDS // 60} minutes"
            ) from error
    if built.returncode:
        cause = first_line(Exception(built.stderr.strip() or f"status {built.returncode}"))
        raise TargetError(f"{label}: TensorRT cannot build it. It says: {cause}")
    return f"TensorRT-RTX {built.stdout.splitlines()[-1]}"
