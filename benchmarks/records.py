"""Results kept as files, so that a run picks up where the last one stopped."""

import hashlib
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
import onnx

from benchmarks.arrays import Array

T = TypeVar("T")
Figures: TypeAlias = dict[str, float]


def kept(path: Path, compute: Callable[[], T]) -> T:
    if not path.exists():
        write(path, compute())
    return json.loads(path.read_text())


def kept_arrays(path: Path, compute: Callable[[], list[Array]]) -> list[Array]:
    """Like `kept`, for masks and waves, which are too big for JSON."""
    if not path.exists():
        partial = path.with_suffix(".partial.npz")
        np.savez_compressed(partial, *compute())
        partial.replace(path)
    with np.load(path) as arrays:
        return list(arrays.values())


def write(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(value))
    partial.replace(path)


def model_files(model: Path) -> list[Path]:
    """The model's file and its external data."""
    tensors = onnx.load(model, load_external_data=False).graph.initializer
    names = {e.value for tensor in tensors for e in tensor.external_data if e.key == "location"}
    return [model, *(model.parent / name for name in sorted(names))]


def size_mb(model: Path) -> float:
    return sum(file.stat().st_size for file in model_files(model)) / 1e6


def digest(files: Iterable[Path]) -> str:
    total = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            total.update(hashlib.file_digest(stream, "sha256").digest())
    return total.hexdigest()[:16]


def models_digest(*models: Path) -> str:
    return digest(file for model in models for file in model_files(model))
