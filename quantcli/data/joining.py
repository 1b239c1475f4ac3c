"""Read several kinds of data side by side, each for its own inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from quantcli.arrays import Array, sample_count
from quantcli.data.conform import listed, match_names
from quantcli.data.discovery import Samples
from quantcli.data.reading import RawBatch, RawBatches, Reading, fixed_batch


def read_together(kinds: Sequence[Samples], reading: Reading) -> RawBatches:
    """Batches are paired in order, and a kind that runs out starts again until all have ended."""
    is_tied = _share_a_batch_axis(kinds)
    config = replace(reading.config, keep_lines=True)
    if is_tied:
        sizes = (fixed_batch(kind.ports[0]) for kind in kinds)
        config = replace(config, batch_size=config.batch_size or next(filter(None, sizes), 1))
    readings = [replace(reading, ports=kind.ports, config=config) for kind in kinds]
    opened = [kind.reader.read(kind.paths, own) for kind, own in zip(kinds, readings, strict=True)]
    fills = [f"{kind.reader.kind} for {listed(p.name for p in kind.ports)}" for kind in kinds]
    reading.notes.append(f"Paired in order, the shorter repeating: {'; '.join(fills)}.")
    sides = [_Side(*parts) for parts in zip(kinds, readings, opened, strict=True)]
    totals = [source.total for source in opened if source.total is not None]
    total = max(totals) if len(totals) == len(opened) else None
    return RawBatches(_joined(sides, is_tied=is_tied), total)


class _Side:
    def __init__(self, kind: Samples, reading: Reading, source: RawBatches) -> None:
        self._kind = kind
        self._reading = reading
        self._batches = iter(source.batches)
        self.has_ended = False

    def following(self) -> RawBatch | None:
        batch = next(self._batches, None)
        self.has_ended |= batch is None
        return batch

    def restarted(self) -> RawBatch | None:
        source = self._kind.reader.read(self._kind.paths, self._reading.unheard())
        self._batches = iter(source.batches)
        return self.following()

    def named(self, batch: RawBatch) -> dict[str, Array]:
        return match_names(batch.arrays, self._kind.ports, batch.origins[0])


def _joined(sides: Sequence[_Side], *, is_tied: bool) -> Iterator[RawBatch]:
    while True:
        following = [side.following() for side in sides]
        if all(side.has_ended for side in sides):
            return
        batches = [batch or side.restarted() for side, batch in zip(sides, following, strict=True)]
        if batches[0] is None or None in batches:  # a kind has no good sample at all
            return
        parts = [side.named(batch) for side, batch in zip(sides, batches, strict=True) if batch]
        origins = batches[0].origins
        if is_tied and any(map(_has_rows, parts)):  # a last batch may be short
            count = min(sample_count(part) for part in parts if _has_rows(part))
            parts = [_first_rows(part, count) for part in parts]
            origins = origins[:count]
        yield RawBatch({name: array for part in parts for name, array in part.items()}, origins)


def _has_rows(arrays: dict[str, Array]) -> bool:
    return any(array.ndim > 1 for array in arrays.values())


def _first_rows(arrays: dict[str, Array], count: int) -> dict[str, Array]:
    own = sample_count(arrays)
    return {k: array[:count] if array.shape[:1] == (own,) else array for k, array in arrays.items()}


def _share_a_batch_axis(kinds: Sequence[Samples]) -> bool:
    """CLIP names its two batch axes apart, and compares every picture with every text."""
    axes = [(kind.ports[0].shape or (None,))[0] for kind in kinds]
    are_named = all(isinstance(axis, str) and not axis.startswith("unk__") for axis in axes)
    are_fixed = all(isinstance(axis, int) for axis in axes)
    return not (are_fixed or (are_named and len(set(axes)) == len(axes)))
