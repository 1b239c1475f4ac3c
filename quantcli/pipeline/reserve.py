"""Share out a stream: batches for the verdict, for calibration, and to keep for searches.

The shares go by each batch's digest, so they do not depend on the order of the data.
"""

import bisect
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from quantcli.arrays import Batch
from quantcli.calibration.digest import batch_digest
from quantcli.pipeline.shelf import Shelved

_FEWEST_TO_SET_ASIDE, _SET_ASIDE_ONE_IN, _MOST_SET_ASIDE = 5, 10, 16
_FEWEST_KEPT, _MOST_KEPT = _FEWEST_TO_SET_ASIDE - 1, 128  # too few to set aside are all kept


class Numbered(NamedTuple):
    number: int  # its place in the data, from 0
    digest: str
    batch: Batch


class _Entry(NamedTuple):
    digest: str
    number: int
    batch: Shelved


def numbered(batches: Iterable[Batch]) -> Iterator[Numbered]:
    return (Numbered(number, batch_digest(batch), batch) for number, batch in enumerate(batches))


class Reserve:
    """`limit` bounds the bytes of the kept batches; a few are kept whatever their size."""

    def __init__(self, sets_aside: bool, limit: float) -> None:
        self._waiting_room, self._limit = _MOST_SET_ASIDE if sets_aside else 0, limit
        self._waiting: list[_Entry] = []
        self._kept: list[_Entry] = []
        self._refused_from = "~"  # above every digest
        self.calibrated = 0

    @property
    def set_aside(self) -> list[Shelved]:
        return [entry.batch for entry in self._waiting]

    @property
    def kept(self) -> list[Shelved]:
        return [entry.batch for entry in self._kept]

    def calibration_batches(self, batches: Iterable[Batch]) -> Iterator[Numbered]:
        """The share is known only at the end, so the candidates for the verdict wait till then."""
        waiting = self._waiting
        for number, digest, batch in numbered(batches):
            if len(waiting) < self._waiting_room or (waiting and digest < waiting[-1].digest):
                bisect.insort(waiting, _Entry(digest, number, Shelved(batch)))
                yield from self._release(self._waiting_room)
            else:
                yield self._pass(Numbered(number, digest, batch))
        total = self.calibrated + len(waiting)
        yield from self._release(
            max(1, total // _SET_ASIDE_ONE_IN) if total >= _FEWEST_TO_SET_ASIDE else 0
        )

    def _release(self, leave: int) -> Iterator[Numbered]:
        while len(self._waiting) > leave:
            digest, number, shelved = self._waiting.pop()
            yield self._pass(Numbered(number, digest, shelved.load()))

    def _pass(self, item: Numbered) -> Numbered:
        self.calibrated += 1
        kept = self._kept
        if item.digest < self._refused_from:
            bisect.insort(kept, _Entry(item.digest, item.number, Shelved(item.batch)))
        while len(kept) > _FEWEST_KEPT and (
            len(kept) > _MOST_KEPT or sum(e.batch.bytes for e in kept) > self._limit
        ):
            self._refused_from = kept.pop().digest
        return item
