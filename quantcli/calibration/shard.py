"""Take one share of the data, and keep a record of it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from quantcli.arrays import Batch
from quantcli.data.conform import shape_label
from quantcli.data.split import Numbered, batch_digest


class Shard:
    """Every Nth batch from the Ith, numbered by its place in the whole data."""

    def __init__(self, shard: tuple[int, int] | None) -> None:
        self._index, self._count = shard or (1, 1)
        self.batches: list[tuple[int, str]] = []  # the number and digest of each taken so far
        self.shapes: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def take(self, batches: Iterable[Batch]) -> Iterator[Numbered]:
        for number, batch in islice(enumerate(batches), self._index - 1, None, self._count):
            digest = batch_digest(batch)
            self.batches.append((number, digest))
            for name, value in batch.items():
                self.shapes[name][shape_label(value)] += 1
            yield Numbered(number, digest, batch)

    def warnings(self) -> list[str]:
        if self.batches:
            return []
        return [
            f"--shard {self._index}/{self._count} is empty: the data has fewer than {self._index} "
            "batches. Its file can still be merged."
        ]
