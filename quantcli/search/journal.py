"""Keep a long search's results beside its output, so that `--resume` need not compute them again.

The search is deterministic, so a resumed run asks the same questions in the same order, and writes
the same bytes. The file is a run of entries. Each is an .npz archive, which checks its own content,
saved as an array of bytes, which gives its length.
"""

import io
import json
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from zipfile import BadZipFile

import numpy as np
import onnx_ir as ir

from quantcli.algorithms.rounder import Rounded
from quantcli.errors import InputError
from quantcli.graph.storage import spill
from quantcli.numerics.grid import Grid

# A kill loses at most this much work, and a shorter search leaves no file. The clock decides only
# when results are saved.
_SECONDS_APART = 10.0
_DAMAGE = (OSError, ValueError, EOFError, LookupError, TypeError, MemoryError, BadZipFile)


class _Entry(NamedTuple):
    fields: dict[str, Any]
    rounded: Rounded | None = None


class Journal:
    """With no path it keeps nothing. `identity` stands for all that the results depend on."""

    def __init__(
        self, path: Path | None = None, identity: Callable[[], str] = str, resume: bool = False
    ) -> None:
        self._path = path
        self._identity = identity
        self._due = time.monotonic() + _SECONDS_APART
        self._results: deque[dict[str, Any]] = deque()
        self._weights: dict[str, Rounded] = {}
        self._unsaved: list[_Entry] = []
        self._length = 0  # of the whole entries in the file
        if path and resume:
            self._restore(path)
        self.restored = len(self._results) + len(self._weights)

    def result(self, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        if self._results:
            return self._results.popleft()
        result = compute()
        self._add(_Entry({"result": result}))
        return result

    def weight(self, key: str) -> Rounded | None:
        return self._weights.get(key)

    def keep(self, key: str, rounded: Rounded) -> None:
        self._add(_Entry({"weight": key}, rounded))

    def _add(self, entry: _Entry) -> None:
        if self._path is None:
            return
        self._unsaved.append(entry)
        if time.monotonic() >= self._due:
            # A full disk costs the chance to resume, and must not cost the run.
            with suppress(OSError):
                self._save(self._path)
            self._due = time.monotonic() + _SECONDS_APART

    def _save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.truncate(self._length)
            if not self._length:
                _write(file, _Entry({"identity": self._identity()}))
            for entry in self._unsaved:
                _write(file, entry)
        self._length = path.stat().st_size
        self._unsaved = []

    def _restore(self, path: Path) -> None:
        for (fields, rounded), end in _whole_entries(path):
            if not self._length and fields.get("identity") != self._identity():
                raise InputError(
                    f"{path}: was not made with this model, data, settings and version of "
                    "quantcli. Run without --resume to start again."
                )
            self._length = end
            if rounded:
                self._weights[fields["weight"]] = rounded
            elif "result" in fields:
                self._results.append(fields["result"])


def _whole_entries(path: Path) -> Iterator[tuple[_Entry, int]]:
    """Each with the place where it ends, up to the first that a kill or a full disk has damaged."""
    with suppress(*_DAMAGE), path.open("rb") as file:
        while True:
            yield _read(file), file.tell()


def _write(file: BinaryIO, entry: _Entry) -> None:
    fields = entry.fields
    arrays: dict[str, Any] = {}
    if entry.rounded:
        grid = entry.rounded.grid
        fields = fields | {"grid": [grid.block, grid.low, grid.high, grid.paired]}
        arrays = {"rows": entry.rounded.rows.numpy(), "scale": grid.scale, "zero": grid.zero}
    archive = io.BytesIO()
    np.savez(archive, fields=np.frombuffer(json.dumps(fields).encode(), np.uint8), **arrays)
    np.save(file, np.frombuffer(archive.getbuffer(), np.uint8))


def _read(file: BinaryIO) -> _Entry:
    archive = np.load(io.BytesIO(np.load(file)))
    fields = json.loads(archive["fields"].tobytes())
    if "grid" not in fields:
        return _Entry(fields)
    grid = Grid(archive["scale"], archive["zero"], *fields["grid"])
    rows = archive["rows"]
    # On disk, as a new rounding is, however small: a model lists such tensors after the others.
    tensor = spill([rows.data], ir.DataType.from_numpy(rows.dtype), rows.shape)
    return _Entry(fields, Rounded(tensor, grid))
