"""Keep a long search's results beside its output, so that `--resume` need not compute them again.

The search is deterministic, so a resumed run asks the same questions in the same order, and writes
the same bytes. The file is a run of .npy arrays: an entry's JSON, then a weight's arrays.
"""

import json
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from quantcli.algorithms.rounder import Rounded
from quantcli.errors import InputError
from quantcli.graph.storage import stored
from quantcli.numerics.grid import Grid

_SECONDS_APART = 10.0  # the clock decides only when results are saved; a short search saves none
_MEND = "Run without --resume to start again."


class Journal:
    """With no path it keeps nothing. `identity` stands for all that the results depend on."""

    def __init__(
        self, path: Path | None = None, identity: Callable[[], str] = str, resume: bool = False
    ) -> None:
        self._path, self._identity = path, identity
        self._due = time.monotonic() + _SECONDS_APART
        self._results: deque[dict[str, Any]] = deque()
        self._weights: dict[str, Rounded] = {}
        self._unsaved: list[tuple[dict[str, Any], Rounded | None]] = []
        self._length = 0  # of the whole entries in the file
        if path and resume and path.exists():
            self._restore(path)
        self.restored = len(self._results) + len(self._weights)

    def result(self, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        if self._results:
            return self._results.popleft()
        result = compute()
        self._add({"result": result}, None)
        return result

    def weight(self, key: str) -> Rounded | None:
        return self._weights.get(key)

    def keep(self, key: str, rounded: Rounded) -> None:
        grid = rounded.grid
        self._add({"weight": key, "grid": [grid.block, grid.low, grid.high, grid.paired]}, rounded)

    def _add(self, entry: dict[str, Any], rounded: Rounded | None) -> None:
        if self._path is None:
            return
        self._unsaved.append((entry, rounded))
        if time.monotonic() >= self._due:
            # A full disk costs the chance to resume, and must not cost the run.
            with suppress(OSError):
                self._save(self._path)
            self._due = time.monotonic() + _SECONDS_APART

    def _save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.truncate(self._length)
            header = [] if self._length else [({"identity": self._identity()}, None)]
            for entry, rounded in (*header, *self._unsaved):
                arrays = (
                    [rounded.rows.numpy(), rounded.grid.scale, rounded.grid.zero] if rounded else []
                )
                for array in (np.frombuffer(json.dumps(entry).encode(), np.uint8), *arrays):
                    np.save(file, array)
        self._length, self._unsaved = path.stat().st_size, []

    def _restore(self, path: Path) -> None:
        # A kill can cut the last entry short, which is then computed again.
        with (
            suppress(OSError, ValueError, EOFError, LookupError, TypeError),
            path.open("rb") as file,
        ):
            if json.loads(np.load(file).tobytes())["identity"] == self._identity():
                while True:
                    self._length = file.tell()
                    entry = json.loads(np.load(file).tobytes())
                    if "result" in entry:
                        self._results.append(entry["result"])
                        continue
                    rows, scale, zero = (np.load(file) for _ in range(3))
                    self._weights[entry["weight"]] = Rounded(
                        stored(rows), Grid(scale, zero, *entry["grid"])
                    )
        if not self._length:
            raise InputError(
                f"{path}: was not made with this model, data, settings and version of quantcli. "
                f"{_MEND}"
            )
