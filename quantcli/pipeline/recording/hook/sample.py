"""Keep a sample of a model's feeds.

A feed's rank is a seeded hash of its content, and the lowest ranks are kept. So the sample is
uniform, does not depend on the order of threads, and those of several processes can be merged.
"""

from __future__ import annotations

import bisect
import hashlib
import os
import time
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from numpy.lib.format import write_array


class Limits(NamedTuple):
    seed: int
    most_files: int
    most_bytes: int


class LowestRanks:
    """Files of distinct ranks. It deletes the highest, to stay within the limits."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._kept: list[tuple[str, Path, int]] = []
        self._bytes = 0
        self._refused_from = "~"  # above every rank

    def wants(self, rank: str) -> bool:
        return rank < self._refused_from and all(rank != kept[0] for kept in self._kept)

    def add(self, rank: str, path: Path) -> None:
        size = path.stat().st_size
        bisect.insort(self._kept, (rank, path, size))
        self._bytes += size
        while len(self._kept) > 1 and self._is_over():
            self._refused_from, dropped, size = self._kept.pop()
            self._bytes -= size
            dropped.unlink()

    def _is_over(self) -> bool:
        return len(self._kept) > self._limits.most_files or self._bytes > self._limits.most_bytes


class Sample:
    """Writes RANK-TIME-PROCESS.npz, whole or not at all."""

    def __init__(self, folder: Path, limits: Limits) -> None:
        self._folder = folder
        self._seed = limits.seed
        self._files = LowestRanks(limits)

    def offer(self, feed: dict[str, Any]) -> None:
        rank = self._rank(feed)
        if not self._files.wants(rank):
            return
        path = self._folder / f"{rank}-{time.time_ns()}-{os.getpid()}.npz"
        draft = path.with_name(f".{path.stem}.part")
        try:
            with zipfile.ZipFile(draft, "w") as archive:
                for name, array in feed.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                        write_array(file, array, allow_pickle=False)
            draft.rename(path)
        finally:
            draft.unlink(missing_ok=True)
        self._files.add(rank, path)

    def _rank(self, feed: dict[str, Any]) -> str:
        digest = hashlib.sha256(str(self._seed).encode())
        for name, array in sorted(feed.items()):
            digest.update(ascii((name, array.dtype.str, array.shape)).encode())
            digest.update(array.tobytes())
        return digest.hexdigest()[:32]
