"""Tell a batch from a stack of many, split stacks, and gather single samples into batches."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from quantcli.arrays import Array
from quantcli.data.conform import fits
from quantcli.data.numpy_files import StoredArray
from quantcli.data.reading import RawBatch, RawBatches, Reading, count_batches, fixed_batch
from quantcli.errors import InputError
from quantcli.graph.signature import Port

DEFAULT_BATCH = 32
DEFAULT_BATCH_BYTES = 4 * 2**20
_NOT_A_BATCH_AXIS = re.compile(r"seq|time|len|step|frame|token|node|edge|point", re.IGNORECASE)


@dataclass(frozen=True)
class Stack:
    """Arrays whose first axis counts samples, or whole batches if `nested`."""

    arrays: Mapping[str, Any]
    origin: str
    port: Port  # the input that sets the count
    stacked: frozenset[str]  # the other inputs go whole into every batch
    size: int
    nested: bool = False

    def __len__(self) -> int:
        return self.arrays[self.port.name].shape[0]

    def count(self, rows: int) -> int:
        return count_batches(rows, self.size, self.port)

    def split(self, rows: Sequence[int], reading: Reading) -> Iterator[RawBatch]:
        for start in range(0, len(rows), self.size):
            part = list(rows[start : start + self.size])
            if self.nested or reading.keeps(len(part), self.port):
                arrays = {name: self._take(name, part) for name in self.arrays}
                yield RawBatch(arrays, [f"{self.origin}[{row}]" for row in part])

    def _take(self, name: str, rows: list[int]) -> Any:
        if name not in self.stacked:
            return whole(self.arrays[name])
        taken = self.arrays[name][rows]
        return taken[0] if self.nested else taken


def whole(array: Any) -> Any:
    return array.whole if isinstance(array, StoredArray) else array


def find_stack(
    arrays: Mapping[str, Any], origin: str, reading: Reading, alone: bool
) -> Stack | None:
    """None if the arrays are one batch as they are. `alone`: they are all the data there is."""
    ports = [
        port
        for port in reading.ports
        if not port.sequence and len(getattr(arrays[port.name], "shape", ())) > 0
    ]
    shapes = {port.name: arrays[port.name].shape for port in ports}
    filled = [port for port in ports if arrays[port.name].nbytes]
    if not filled:
        return None
    misfits = [port for port in filled if not fits(shapes[port.name], port)]
    lead = max(misfits or filled, key=lambda port: (not fixed_batch(port), shapes[port.name][0]))
    count, *sample = shapes[lead.name]
    stacked = frozenset(name for name, shape in shapes.items() if shape[0] == count)
    if lead.shape is not None and fits(sample, lead):
        return Stack(arrays, origin, lead, stacked, 1, nested=True)
    if not fits([fixed_batch(lead) or count, *sample], lead):
        return None
    others = [port for port in ports if port.name not in stacked]
    default = count
    splittable = alone and bool(sample) and not _splitting_is_risky(lead, others)
    if splittable:
        row_bytes = sum(arrays[name].nbytes for name in stacked) // count
        default = min(DEFAULT_BATCH, 2 ** int(math.log2(max(1, DEFAULT_BATCH_BYTES / row_bytes))))
    size = reading.batch_size(lead, default)
    limited = splittable and not fixed_batch(lead) and reading.config.limit
    if count <= size and not limited:
        return None
    for port in others:
        same_axis = port.shape and lead.shape and port.shape[0] == lead.shape[0]
        if same_axis and (port in misfits or not fixed_batch(port)):
            raise InputError(
                f"{origin}: holds {count} samples of {lead.name!r} but {shapes[port.name][0]} of "
                f"{port.name!r}. Save the same number of each."
            )
    return Stack(arrays, origin, lead, stacked, size)


def _splitting_is_risky(lead: Port, others: Sequence[Port]) -> bool:
    """The first axis may be time or graph nodes; only --batch-size splits such data."""
    symbol = str(lead.shape[0]) if lead.shape else ""
    return bool(_NOT_A_BATCH_AXIS.search(symbol)) or any(
        not isinstance(size, int) for port in others for size in port.shape or [None]
    )


def gather(
    samples: Iterable[tuple[Mapping[str, Array], str]], size: int, port: Port, reading: Reading
) -> Iterator[RawBatch]:
    """Batches of up to `size` neighbouring samples of one shape."""
    group: list[tuple[Mapping[str, Array], str]] = []

    def flush() -> Iterator[RawBatch]:
        if group and reading.keeps(len(group), port):
            arrays = {name: np.stack([sample[name] for sample, _ in group]) for name in group[0][0]}
            yield RawBatch(arrays, [origin for _, origin in group])
        group.clear()

    for sample, origin in samples:
        if group and any(array.shape != group[0][0][name].shape for name, array in sample.items()):
            yield from flush()
        group.append((sample, origin))
        if len(group) == size:
            yield from flush()
    yield from flush()


def in_batches(
    samples: Iterable[tuple[dict[str, Array], str]],
    count: int | None,
    port: Port,
    reading: Reading,
    *,
    rank: int,
    same_shape: bool,
    default_size: int = 1,
) -> RawBatches:
    """A port of the samples' own `rank` has no batch axis, and takes them one at a time."""
    if len(port.shape or ()) == rank:
        return RawBatches((RawBatch(arrays, [origin]) for arrays, origin in samples), count)
    size = reading.batch_size(port, default_size)
    total = None
    if count is not None and (size == 1 or same_shape):
        total = count_batches(count, size, port)
    return RawBatches(gather(samples, size, port, reading), total)
