"""Split a stream into batches for the verdict, batches kept for a search, and the rest.

The shares go by each batch's digest, so they do not depend on the order of the data.
"""

import bisect
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from quantcli.arrays import Batch, sample_count
from quantcli.data.spill import SpilledBatch

_FEWEST_TO_SET_ASIDE = 5
_SET_ASIDE_ONE_IN = 4
_MOST_SET_ASIDE_BYTES = 512e6
_SET_ASIDE_ANYWAY = 4  # batches, however many samples they hold
_FEWEST_KEPT = _FEWEST_TO_SET_ASIDE - 1  # too few to set aside are all kept
_MOST_KEPT = 128


class Numbered(NamedTuple):
    number: int  # its place in the data, from 0
    digest: str
    batch: Batch


class Kept(NamedTuple):
    digest: str
    number: int
    batch: SpilledBatch
    samples: int

    def load(self) -> Numbered:
        return Numbered(self.number, self.digest, self.batch.load())


def numbered(batches: Iterable[Batch]) -> Iterator[Numbered]:
    return (Numbered(number, batch_digest(batch), batch) for number, batch in enumerate(batches))


class DataSplit:
    """The verdict gets `samples` samples, or a quarter of the batches if that is less.

    `limit` bounds the bytes of the kept batches; a few are kept whatever their size.
    """

    def __init__(self, samples: int, limit: float) -> None:
        self._samples = samples
        self._limit = limit
        self._all_digests = hashlib.sha256()
        self._refused_from = "~"  # above every digest
        self.set_aside: list[Kept] = []
        self.kept: list[Kept] = []
        self.calibrating = 0  # batches that are not set aside

    @property
    def digest(self) -> str:
        """Of every batch in its order, once they have all passed."""
        return self._all_digests.hexdigest()

    def passing(self, batches: Iterable[Batch]) -> Iterator[Numbered]:
        """Those neither set aside nor kept. The other shares are known once it has ended."""
        waiting = self.set_aside
        for item in numbered(batches):
            self._all_digests.update(item.digest.encode())
            if not self._suffice(waiting) or (waiting and item.digest < waiting[-1].digest):
                bisect.insort(waiting, _spilled(item))
                while self._suffice(waiting[:-1]) and waiting:
                    yield from self._release(len(waiting) - 1)
            else:
                yield from self._offer(item)
        total = self.calibrating + len(waiting)
        share = max(1, total // _SET_ASIDE_ONE_IN) if total >= _FEWEST_TO_SET_ASIDE else 0
        yield from self._release(share)

    def calibration_batches(self, batches: Iterable[Batch]) -> Iterator[Numbered]:
        """All that are not set aside."""
        yield from self.passing(batches)
        yield from (entry.load() for entry in self.kept)

    def _suffice(self, batches: Sequence[Kept]) -> bool:
        if not self._samples or sum(entry.batch.bytes for entry in batches) > _MOST_SET_ASIDE_BYTES:
            return True
        enough = sum(entry.samples for entry in batches) >= self._samples
        return enough and len(batches) >= _SET_ASIDE_ANYWAY

    def _release(self, leave: int) -> Iterator[Numbered]:
        while len(self.set_aside) > leave:
            yield from self._offer(self.set_aside.pop().load())

    def _offer(self, item: Numbered) -> Iterator[Numbered]:
        self.calibrating += 1
        if item.digest >= self._refused_from:
            yield item
            return
        bisect.insort(self.kept, _spilled(item))
        while self._keeps_too_much():
            self._refused_from = self.kept[-1].digest
            yield self.kept.pop().load()

    def _keeps_too_much(self) -> bool:
        too_large = sum(entry.batch.bytes for entry in self.kept) > self._limit
        return len(self.kept) > (_FEWEST_KEPT if too_large else _MOST_KEPT)


def _spilled(item: Numbered) -> Kept:
    return Kept(item.digest, item.number, SpilledBatch(item.batch), sample_count(item.batch))


def batch_digest(batch: Batch) -> str:
    """Calibration files store this value, so it must never change."""
    digest = hashlib.sha256()
    for name, value in sorted(batch.items()):
        for array in value if isinstance(value, list) else [value]:
            digest.update(ascii((name, array.dtype.name, array.shape)).encode())
            if array.dtype.kind == "O":
                digest.update(ascii(array.tolist()).encode())
            else:
                digest.update(np.ravel(array).view("B").data)
    return digest.hexdigest()[:32]
