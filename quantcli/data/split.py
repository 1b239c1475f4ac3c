"""Split a stream into batches for the verdict, batches kept for a search, and the rest.

The shares go by each batch's digest, so they do not depend on the order of the data.
"""

import bisect
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from quantcli.arrays import Batch, sample_count
from quantcli.data.samples import rows_of, sample_digests
from quantcli.data.spill import SpilledBatch

_FEWEST_TO_SET_ASIDE = 5
_SET_ASIDE_ONE_IN = 4
_MOST_SET_ASIDE_BYTES = 512e6
_FEWEST_TO_DIVIDE = 64  # samples, of which the share set aside is enough for a verdict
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
    stride: int = 1  # it holds one in so many of the samples of the batch that was read

    def origins(self, of_batch: Sequence[str]) -> Sequence[str]:
        """Where its samples came from, given where those of the batch did."""
        if self.stride == 1 or len(of_batch) != 1:
            return of_batch[:: self.stride]
        return [f"{of_batch[0]}, sample {1 + row * self.stride}" for row in range(self.samples)]

    def load(self) -> Numbered:
        return Numbered(self.number, self.digest, self.batch.load())


def numbered(batches: Iterable[Batch]) -> Iterator[Numbered]:
    return (Numbered(number, batch_digest(batch), batch) for number, batch in enumerate(batches))


class DataSplit:
    """The verdict gets `samples` samples, or a quarter of the batches if that is less.

    `limit` bounds the bytes of the kept batches; a few are kept whatever their size.
    `divisible` says that the model takes any number of samples, so a batch may be taken apart.
    The verdict gets `least_batches` if that is at most half of them.
    """

    def __init__(
        self, samples: int, limit: float, *, divisible: bool = False, least_batches: int = 1
    ) -> None:
        self._samples = samples
        self._limit = limit
        self._divisible = divisible
        self._least_batches = least_batches
        self._all_digests = hashlib.sha256()
        self._refused_from = "~"  # above every digest
        self.set_aside: list[Kept] = []
        self.kept: list[Kept] = []
        self.calibrating = 0  # batches that are not set aside
        self.fitted: set[str] = set()  # the digests of their samples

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
        if total >= _FEWEST_TO_SET_ASIDE:
            least = self._least_batches if 2 * self._least_batches <= total else 1
            yield from self._release(max(least, total // _SET_ASIDE_ONE_IN))
        elif self._divisible and sum(entry.samples for entry in waiting) >= _FEWEST_TO_DIVIDE:
            yield from self._divide()
        else:
            yield from self._release(0)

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

    def _divide(self) -> Iterator[Numbered]:
        """Too few batches to spare one, so each gives some of its samples."""
        for place, entry in enumerate(self.set_aside):
            batch = entry.batch.load()
            is_aside = np.arange(entry.samples) % _SET_ASIDE_ONE_IN == 0
            aside = rows_of(batch, np.flatnonzero(is_aside), entry.samples)
            rest = rows_of(batch, np.flatnonzero(~is_aside), entry.samples)
            part = _spilled(Numbered(entry.number, entry.digest, aside))
            self.set_aside[place] = part._replace(stride=_SET_ASIDE_ONE_IN)
            if not is_aside.all():
                yield from self._offer(Numbered(entry.number, batch_digest(rest), rest))

    def _offer(self, item: Numbered) -> Iterator[Numbered]:
        self.calibrating += 1
        self.fitted.update(sample_digests(item.batch))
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
