"""Keep a sample of what ONNX Runtime's sessions are fed. This runs inside the user's program.

`quantcli record` copies this file to a sitecustomize.py on the program's path. That Python may be
another than quantcli's, so the file imports nothing of ours, and nothing heavy until a model runs.

A feed's rank is a seeded hash of its content, and the lowest ranks are kept. So the sample is
uniform, does not depend on the order of threads, and those of several processes can be merged.
"""

from __future__ import annotations

import bisect
import functools
import hashlib
import importlib.machinery
import importlib.util
import json
import os
import sys
import threading
import time
import zipfile
from pathlib import Path
from typing import Any

SETTINGS = "recording.json"  # beside this file, as are the samples
_SESSIONS = "onnxruntime.capi.onnxruntime_inference_collection"
_HERE = Path(__file__).parent


class _Sample:
    """One process's share of one model's feeds. It is on disk at once, in case of a crash."""

    def __init__(self, folder: Path) -> None:
        settings = json.loads((_HERE / SETTINGS).read_text())
        self._seed = settings["seed"]
        self._most = settings["most"]
        self._room = settings["bytes"]
        self._folder = folder
        self._lock = threading.Lock()
        self._kept: list[tuple[str, Path, int]] = []
        self._refused_from = "~"  # above every rank

    def offer(self, feed: dict[str, Any]) -> None:
        from numpy.lib.format import write_array

        digest = hashlib.sha256(str(self._seed).encode())
        for name, array in sorted(feed.items()):
            digest.update(ascii((name, array.dtype.str, array.shape)).encode())
            digest.update(array.tobytes())
        rank = digest.hexdigest()[:32]
        with self._lock:
            if rank >= self._refused_from or any(rank == kept[0] for kept in self._kept):
                return
            path = self._folder / f"{rank}-{time.time_ns()}-{os.getpid()}.npz"
            with zipfile.ZipFile(path.with_suffix(".part"), "w") as archive:
                for name, array in feed.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                        write_array(file, array, allow_pickle=False)
            path.with_suffix(".part").rename(path)
            bisect.insort(self._kept, (rank, path, path.stat().st_size))
            while len(self._kept) > self._most or (
                len(self._kept) > 1 and sum(kept[2] for kept in self._kept) > self._room
            ):
                self._refused_from, dropped, _ = self._kept.pop()
                dropped.unlink()


@functools.lru_cache(None)
def _sample(stem: str, digest: str, process: int) -> _Sample:
    folder = _HERE / "samples" / digest / stem
    folder.mkdir(parents=True, exist_ok=True)
    return _Sample(folder)


def _identify(model: Any) -> tuple[str, str]:
    """A model's stem, and the digest of its file."""
    if isinstance(model, bytes):
        return "model", hashlib.sha256(model).hexdigest()
    digest = hashlib.sha256()
    path = Path(model)
    with path.open("rb") as file:
        while chunk := file.read(1 << 24):
            digest.update(chunk)
    return path.stem, digest.hexdigest()


def _keep(session: Any, feed: dict[str, Any]) -> None:
    import numpy as np

    arrays = {}
    for port in session.get_inputs():
        if port.name in feed:  # or it is optional
            value = feed[port.name]
            array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
            arrays[port.name] = array.astype(str) if array.dtype == object else array
        elif not port.type.startswith("optional"):
            raise ValueError(f"its input {port.name!r} is bound to memory that cannot be read")
    _sample(*session._quantcli_model, os.getpid()).offer(arrays)


def _observe(owner: Any, method: str, observer: Any) -> None:
    """Call `observer` after each call that succeeds. Its own failure must not stop the program."""
    original = getattr(owner, method)

    @functools.wraps(original)
    def observed(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        try:
            observer(*args, **kwargs)
        except Exception as error:
            _warn_once(str(getattr(error, "strerror", None) or error))
        return result

    setattr(owner, method, observed)


@functools.lru_cache(None)
def _warn_once(cause: str) -> None:
    print(f"warning: quantcli could not record a run: {cause}", file=sys.stderr)


def _patch(module: Any) -> None:
    """The observers' parameters are named as the runtime's, which callers may give by keyword."""

    def opened(self: Any, path_or_bytes: Any, *_: Any, **__: Any) -> None:
        self._quantcli_model = _identify(path_or_bytes)

    def ran(self: Any, output_names: Any, input_feed: Any, *_: Any, **__: Any) -> None:
        _keep(self, input_feed)

    def ran_values(
        self: Any, output_names: Any, input_dict_ort_values: Any, *_: Any, **__: Any
    ) -> None:
        _keep(self, input_dict_ort_values)

    def ran_bound(self: Any, iobinding: Any, *_: Any, **__: Any) -> None:
        _keep(self, vars(iobinding).get("_quantcli_feed", {}))

    def bound(self: Any, name: str, *values: Any, **named: Any) -> None:
        vars(self).setdefault("_quantcli_feed", {})[name] = (*values, *named.values())[0]

    _observe(module.InferenceSession, "__init__", opened)
    _observe(module.Session, "run", ran)
    _observe(module.Session, "run_async", ran)
    _observe(module.Session, "run_with_ort_values", ran_values)
    _observe(module.Session, "run_with_iobinding", ran_bound)
    _observe(module.IOBinding, "bind_cpu_input", bound)
    _observe(module.IOBinding, "bind_ortvalue_input", bound)


class _Finder:
    """Patches the runtime when the program imports it, and not before."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == _SESSIONS else None
        if spec:
            _observe(spec.loader, "exec_module", _patch)
        return spec


def _run_hidden_sitecustomize() -> None:
    """This file has taken the place of any that the program's Python has."""
    others = [entry for entry in sys.path if Path(entry) != _HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _Finder())
    _run_hidden_sitecustomize()
