"""Keep whole sequences of the runs of a model with state.

A run continues a sequence if one of its inputs is an output of that sequence's last run. Any other
run may begin one, so a reset ends a sequence, and streams that take turns stay apart. Nothing is
written before a second frame comes. `quantcli.data.sequences` reads the files.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from .sample import Limits, LowestRanks
from .state import Link, find_link

_MOST_FRAMES = 2000  # a longer sequence is cut, and its next piece starts from the recorded state
_MOST_OPEN = 32  # streams that can take turns
# A model that shows no state is not worth searching on every run.
_FIRST_RUNS_SEARCHED = 128
_LATER_RUNS_SEARCHED = 64
_SEARCH_PERIOD = 1024


class _Sequence:
    def __init__(self, path: Path, seed: int) -> None:
        self.path = path
        self.digest = hashlib.sha256(str(seed).encode())
        self.frames = 0
        self.written_bytes = 0
        self.last_feed: dict[str, Any] = {}
        self.last_outputs: dict[str, Any] = {}
        self.held_bytes = 0

    def hold(self, feed: dict[str, Any], outputs: dict[str, Any]) -> None:
        self.last_feed = feed
        self.last_outputs = outputs
        self.held_bytes = sum(array.nbytes for array in (*feed.values(), *outputs.values()))

    def write(self, feed: dict[str, Any], links: dict[str, Link]) -> None:
        """A line of JSON, then the values of the inputs that are not state."""
        arrays = {name: array for name, array in feed.items() if name not in links}
        values = b"".join(array.tobytes() for array in arrays.values())
        header = {
            "arrays": {name: [array.dtype.str, array.shape] for name, array in arrays.items()},
            "state": links,
            "bytes": len(values),
        }
        frame = json.dumps(header).encode() + b"\n" + values
        with self.path.open("ab") as file:
            file.write(frame)
        self.digest.update(frame)
        self.frames += 1
        self.written_bytes += len(frame)


class Sequences:
    """Writes TIME-PROCESS-NUMBER.frames. They are sampled by rank, as single feeds are."""

    def __init__(self, folder: Path, limits: Limits) -> None:
        self._folder = folder
        self._limits = limits
        self._closed = LowestRanks(limits)
        self._open: list[_Sequence] = []  # the latest first
        self._feedback: dict[str, set[str]] = {}  # by input, the outputs that have fed it
        self._runs = itertools.count()

    def offer(self, feed: dict[str, Any], outputs: Callable[[], dict[str, Any]]) -> None:
        run = next(self._runs)
        is_searched = run < _FIRST_RUNS_SEARCHED or run % _SEARCH_PERIOD < _LATER_RUNS_SEARCHED
        if not self._feedback and not is_searched:
            self._open.clear()
            return
        sequence = self._continued(feed)
        if sequence is None:
            name = f"{time.time_ns()}-{os.getpid()}-{run}.frames"
            sequence = _Sequence(self._folder / name, self._limits.seed)
        sequence.hold(feed, outputs())
        if sequence.frames < _MOST_FRAMES and sequence.written_bytes < self._limits.most_bytes / 4:
            self._open.insert(0, sequence)
        else:
            self._close(sequence)
        while len(self._open) > 1 and self._holds_too_much():
            self._close(self._open.pop())

    def _continued(self, feed: dict[str, Any]) -> _Sequence | None:
        """Take the sequence that `feed` continues from the open ones, and write its new frame."""
        for sequence in self._open:
            links = self._links(feed, sequence)
            if links:
                self._open.remove(sequence)  # first, so that nothing follows a failed write
                if not sequence.frames:
                    self._folder.mkdir(exist_ok=True)
                    sequence.write(sequence.last_feed, {})
                sequence.write(feed, links)
                return sequence
        return None

    def _links(self, feed: dict[str, Any], sequence: _Sequence) -> dict[str, Link]:
        outputs = sequence.last_outputs
        links = {}
        for name, sources in self._feedback.items():
            known = {source: outputs[source] for source in sorted(sources) if source in outputs}
            link = find_link(feed[name], known) if name in feed else None
            if link:
                links[name] = link
        if self._feedback and not links:
            return {}
        for name, value in feed.items():
            link = None if name in links else find_link(value, outputs)
            # An input that never changes is no state, though the model may hand it through.
            if link and not np.array_equal(value, sequence.last_feed.get(name, ())):
                links[name] = link
                self._feedback.setdefault(name, set()).add(link.output)
        return dict(sorted(links.items()))

    def _holds_too_much(self) -> bool:
        size = sum(sequence.written_bytes + sequence.held_bytes for sequence in self._open)
        return len(self._open) > _MOST_OPEN or size > self._limits.most_bytes / 2

    def _close(self, sequence: _Sequence) -> None:
        if not sequence.frames:
            return
        rank = sequence.digest.hexdigest()
        if self._closed.wants(rank):
            self._closed.add(rank, sequence.path)
        else:
            sequence.path.unlink()
