"""Wrap ONNX Runtime's sessions, so that each run is seen. No failure here may stop the program.

The wrappers' parameters are named as the runtime's, which callers may give by keyword.
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from .bindings import Binding
from .sample import Limits, Sample
from .sequences import Sequences

_settings: dict[str, Any] = {}
_models: weakref.WeakKeyDictionary[Any, tuple[str, str]] = weakref.WeakKeyDictionary()
_bindings: weakref.WeakKeyDictionary[Any, Binding] = weakref.WeakKeyDictionary()
_recorders: dict[tuple[str, str, int], _Recorder] = {}


class _Recorder:
    """One process's share of one model's recording. It is on disk at once, in case of a crash."""

    def __init__(self, stem: str, digest: str) -> None:
        folder = Path(_settings["folder"], f"{stem}@{digest[:16]}")
        folder.mkdir(exist_ok=True)
        # Never truncated, as another process may have written the same.
        with os.fdopen(os.open(folder / ".model", os.O_WRONLY | os.O_CREAT, 0o666), "w") as marker:
            marker.write(digest)
        limits = Limits(**_settings["limits"])
        self._sample = Sample(folder, limits)
        self._sequences = Sequences(folder / ".sequences", limits)
        self._lock = threading.Lock()

    def add(self, feed: dict[str, Any], outputs: Callable[[], dict[str, Any]]) -> None:
        with self._lock:
            self._sample.offer(feed)
            self._sequences.offer(feed, outputs)


def _recorder(stem: str, digest: str) -> _Recorder:
    key = (stem, digest, os.getpid())  # a forked process gets its own
    return _recorders.get(key) or _recorders.setdefault(key, _Recorder(stem, digest))


def patch(module: Any, settings: Path) -> None:
    _settings.update(json.loads(settings.read_text()))
    _after(module.InferenceSession, "__init__", _identify)
    _around_run(module.Session, "run", _plain_run)
    _around_run(module.Session, "run_async", _plain_run)
    _around_run(module.Session, "run_with_ort_values", _run_with_values)
    _around_run(module.Session, "run_with_iobinding", _bound_run)
    for method in Binding.METHODS:
        _after(module.IOBinding, method, functools.partial(_note_binding, method))


def _after(owner: Any, method: str, observer: Callable[..., None]) -> None:
    original = getattr(owner, method)

    @functools.wraps(original)
    def observed(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        with _warning_on_failure():
            observer(*args, **kwargs)
        return result

    setattr(owner, method, observed)


def _around_run(owner: Any, method: str, read_call: Callable[..., Any]) -> None:
    """`read_call` gives the run's inputs, and a function from its result to its outputs."""
    original = getattr(owner, method, None)
    if original is None:  # in an old release
        return

    @functools.wraps(original)
    def observed(session: Any, *args: Any, **kwargs: Any) -> Any:
        try:  # before the run, which may write over its own inputs
            inputs, outputs_of = read_call(session, *args, **kwargs)
            feed = _copy_feed(session, inputs)
        except Exception as error:
            result = original(session, *args, **kwargs)  # if the call is at fault, this says so
            _warn(error)
            return result
        result = original(session, *args, **kwargs)
        with _warning_on_failure():
            if session in _models:  # or it could not be identified, as a warning has said
                recorder = _recorder(*_models[session])
                recorder.add(feed, lambda: _copy_floats(outputs_of(result)))
        return result

    setattr(owner, method, observed)


def _plain_run(session: Any, output_names: Any, input_feed: Any, *_: Any, **__: Any) -> Any:
    def outputs_of(result: Any) -> dict[str, Any]:
        names = output_names or [port.name for port in session.get_outputs()]
        return {names[index]: value for index, value in enumerate(result or ())}

    return input_feed, outputs_of


def _run_with_values(
    session: Any, output_names: Any, input_dict_ort_values: Any, *_: Any, **__: Any
) -> Any:
    return _plain_run(session, output_names, input_dict_ort_values)


def _bound_run(session: Any, iobinding: Any, *_: Any, **__: Any) -> Any:
    binding = _bindings.get(iobinding) or Binding()
    return binding.inputs(), lambda _: binding.name_outputs(iobinding.get_outputs())


def _note_binding(method: str, iobinding: Any, /, *args: Any, **kwargs: Any) -> None:
    getattr(_bindings.setdefault(iobinding, Binding()), method)(*args, **kwargs)


def _identify(self: Any, path_or_bytes: Any, *_: Any, **__: Any) -> None:
    """Note the model's stem, and the digest of its file."""
    if isinstance(path_or_bytes, bytes):
        _models[self] = ("model", hashlib.sha256(path_or_bytes).hexdigest())
        return
    digest = hashlib.sha256()
    path = Path(path_or_bytes)
    with path.open("rb") as file:
        while chunk := file.read(1 << 24):
            digest.update(chunk)
    _models[self] = (path.stem, digest.hexdigest())


def _copy_feed(session: Any, inputs: Any) -> dict[str, Any]:
    feed = {}
    for port in session.get_inputs():
        value = inputs.get(port.name)
        if value is not None:  # or it is optional
            array = np.array(value.numpy() if hasattr(value, "numpy") else value)
            feed[port.name] = array.astype(str) if array.dtype == object else array
    return feed


def _copy_floats(outputs: dict[str, Any]) -> dict[str, Any]:
    """Copies, because the program may change them in place before it feeds them back."""
    floats = {}
    for name, value in outputs.items():
        with suppress(Exception):  # a sequence, a map, or a type that NumPy lacks
            array = value.numpy() if hasattr(value, "numpy") else value
            if array.dtype.kind == "f":
                floats[name] = array.copy()
    return floats


@contextmanager
def _warning_on_failure() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _warn(error)


def _warn(error: Exception) -> None:
    _warn_once(str(getattr(error, "strerror", None) or error))


@functools.lru_cache(None)
def _warn_once(cause: str) -> None:
    with suppress(OSError, ValueError):  # the stream may be closed, or on the same full disk
        print(f"warning: quantcli could not record a run: {cause}", file=sys.stderr)
