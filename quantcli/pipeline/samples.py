"""The user's samples, as every command reads them."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from typing import NamedTuple

from quantcli.arrays import Batch
from quantcli.data.spill import SpilledBatch
from quantcli.data.stream import BatchStream

_FIRST_BATCHES = 2  # to recognise the task by


class Traced(NamedTuple):
    batch: Batch
    origins: Sequence[str]  # where its samples came from


class SampleSet:
    """Batches that are read once, of which the first can be looked at beforehand."""

    def __init__(self, stream: BatchStream, batches: Iterable[Traced], total: int | None) -> None:
        self.stream = stream  # with its notes, warnings and files
        self.total = total
        self.origins: list[Sequence[str]] = []  # for each batch read so far
        self._unread = self._noting_origins(batches)

    @staticmethod
    def of(stream: BatchStream) -> "SampleSet":
        return SampleSet(stream, traced(stream), stream.total)

    @cached_property
    def first(self) -> list[Batch]:
        # Copies, because a loader may fill the same arrays again.
        return [copy.deepcopy(batch) for batch in islice(self._unread, _FIRST_BATCHES)]

    def __iter__(self) -> Iterator[Batch]:
        return chain(self.first, self._unread)

    def traced(self) -> Iterator[Traced]:
        for number, batch in enumerate(self):
            yield Traced(batch, self.origins[number])

    def stored(self) -> "StoredSamples":
        batches = [SpilledBatch(batch) for batch in self]
        return StoredSamples(self.stream, batches, self.origins)

    def _noting_origins(self, batches: Iterable[Traced]) -> Iterator[Batch]:
        for batch, origins in batches:
            self.origins.append(origins)
            yield batch


class StoredSamples(SampleSet):
    """Batches in scratch files, which can be read any number of times."""

    def __init__(
        self, stream: BatchStream, batches: Sequence[SpilledBatch], origins: list[Sequence[str]]
    ) -> None:
        super().__init__(stream, (), len(batches))
        self.origins = origins
        self._batches = batches

    @cached_property
    def first(self) -> list[Batch]:
        return list(islice(self, _FIRST_BATCHES))

    def __iter__(self) -> Iterator[Batch]:
        return (batch.load() for batch in self._batches)

    def __len__(self) -> int:
        return len(self._batches)

    def stored(self) -> "StoredSamples":
        return self

    def only(self, numbers: Iterable[int]) -> "StoredSamples":
        """Those at these places, in the order of the data."""
        places = sorted(number for number in numbers if number < len(self))
        batches = [self._batches[place] for place in places]
        return StoredSamples(self.stream, batches, [self.origins[place] for place in places])


def traced(stream: BatchStream) -> Iterator[Traced]:
    seen = 0
    for batch in stream:
        yield Traced(batch, stream.origins[seen:])
        seen = len(stream.origins)
