"""Cut, pad and regroup batches for a model whose dimensions --shape has fixed."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import cycle

import numpy as np

from quantcli.arrays import Array
from quantcli.data.conform import conform, listed
from quantcli.data.reading import RawBatch, Reading
from quantcli.graph.masks import padding_value
from quantcli.graph.signature import Port


def refit(
    batches: Iterable[RawBatch], reading: Reading, axes: Mapping[str, set[int]]
) -> Iterator[RawBatch]:
    """`axes` are those of each input that the data need not match."""
    ports = reading.ports
    loose = [_loosened(port, axes.get(port.name, set())) for port in ports]
    sizes = {
        port.shape[0] if port.shape and 0 in axes.get(port.name, ()) else None for port in ports
    }
    size = sizes.pop() if len(sizes) == 1 else None
    fills = {v.name: padding_value(v) for v in reading.model.graph.inputs}
    changed: dict[str, None] = {}
    samples: list[tuple[dict[str, Array], str]] = []
    for arrays, origins in batches:
        batch = None
        with reading.skipping_bad():
            batch = conform(arrays, loose, origins[0])
        if not batch:
            continue
        for port in ports:
            fill = (port.role == "mask" and fills[port.name]) or 0
            for axis in axes.get(port.name, set()) - ({0} if size else set()):
                wanted = int((port.shape or ())[axis] or 0)
                if batch[port.name].shape[axis] != wanted:
                    batch[port.name] = _resized(batch[port.name], axis, wanted, fill)
                    changed[repr(port.name)] = None
        if not isinstance(size, int):
            yield RawBatch(batch, origins)
        else:
            rows = zip(zip(*batch.values(), strict=False), cycle(origins))
            samples += [(dict(zip(batch, row, strict=True)), origin) for row, origin in rows]
            while len(samples) >= size:
                taken = samples[:size]
                del samples[:size]
                stacked = {name: np.stack([row[name] for row, _ in taken]) for name in batch}
                yield RawBatch(stacked, [origin for _, origin in taken])
    if samples:
        reading.keeps(len(samples), ports[0])
    if changed:
        reading.notes.append(f"{listed(changed)} were cut or padded to the model's fixed shape.")


def _loosened(port: Port, axes: set[int]) -> Port:
    shape = port.shape and tuple(None if i in axes else n for i, n in enumerate(port.shape))
    return Port(port.name, port.dtype, shape, port.sequence)


def _resized(array: Array, axis: int, size: int, fill: int) -> Array:
    """An image keeps its centre, and a sequence its start."""
    spare = abs(array.shape[axis] - size)
    before = spare // 2 if array.ndim == 4 and array.dtype.kind == "f" else 0
    if array.shape[axis] > size:
        return array.take(range(before, before + size), axis)
    widths = [(before, spare - before) if i == axis else (0, 0) for i in range(array.ndim)]
    return np.pad(array, widths, constant_values=fill)
