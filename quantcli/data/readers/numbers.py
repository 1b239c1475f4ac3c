"""Tables of numbers: a row a sample, for one input or an input a column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from quantcli.arrays import Array
from quantcli.data.conform import is_float
from quantcli.data.reading import RawBatches, Reading, corrupt
from quantcli.data.records.assignment import assign_columns
from quantcli.data.records.cells import has_decimal_commas, number_in
from quantcli.data.records.record import Cells, Records
from quantcli.data.stacking import DEFAULT_BATCH, in_batches
from quantcli.errors import first_line
from quantcli.graph.signature import Port


@dataclass(frozen=True)
class _Table:
    source: Records
    columns: dict[str, list[str]]  # of each input
    decimal_commas: bool

    @property
    def all_columns(self) -> list[str]:
        return list(chain.from_iterable(self.columns.values()))

    def sample(self, cells: Cells, ports: Sequence[Port], origin: str) -> dict[str, Array]:
        arrays = {}
        for port in ports:
            values = [self._value(cells, name, port, origin) for name in self.columns[port.name]]
            is_whole = len(values) == 1 and (np.ndim(values[0]) or len(port.shape or ()) < 2)
            kind = object if port.dtype == object else None
            arrays[port.name] = np.array(values[0] if is_whole else values, kind)
        return arrays

    def _value(self, cells: Cells, name: str, port: Port, origin: str) -> Any:
        cell = cells.get(name)
        if port.dtype == object:
            return "" if cell is None else str(cell)
        try:
            if isinstance(cell, list):
                return np.array(cell, None if _takes_integers(port) else float)
            number = number_in(cell, decimal_commas=self.decimal_commas)
            if _takes_integers(port) and number % 1:
                raise ValueError(f"input {port.name!r} takes whole numbers")
        except (ValueError, TypeError, OverflowError) as error:
            problem = f"has {str(cell)[:40]!r} in column {name!r} ({first_line(error, 80)})"
            raise corrupt(origin, problem) from error
        return number


def read(sources: Sequence[Records], reading: Reading) -> RawBatches:
    """Two passes, so that no file is held in memory: one counts, one parses."""
    tables: list[_Table] = []
    count = 0
    for source in sources:
        if head := source.head():
            columns = assign_columns(source, head, reading if not tables else reading.unheard())
            table = _Table(source, columns, has_decimal_commas(head))
            with reading.skipping_bad():
                count += sum(1 for _ in source.records(table.all_columns[:1]))
                tables.append(table)
    chosen = reading.chosen(count)
    samples = _samples(tables, chosen if isinstance(chosen, range) else set(chosen), reading)
    first = list(islice(samples, 1))
    if not first:
        return RawBatches((), 0)
    port = reading.ports[0]
    is_flat = all(array.ndim <= 1 for array in first[0][0].values())
    return in_batches(
        chain(first, samples),
        len(chosen),
        port,
        reading,
        rank=first[0][0][port.name].ndim,
        same_shape=all(
            isinstance(size, int) for p in reading.ports for size in (p.shape or ())[1:]
        ),
        default_size=DEFAULT_BATCH if is_flat else 1,
    )


def _samples(
    tables: Sequence[_Table], chosen: range | set[int], reading: Reading
) -> Iterator[tuple[dict[str, Array], str]]:
    records = (
        (table, record) for table in tables for record in table.source.records(table.all_columns)
    )
    for index, (table, record) in enumerate(records):
        if index in chosen:
            origin = f"{table.source.path}:{record.line}"
            with reading.skipping_bad():
                if record.problem:
                    raise corrupt(origin, record.problem)
                yield table.sample(record.cells, reading.ports, origin), origin


def _takes_integers(port: Port) -> bool:
    return port.dtype is not None and not is_float(port.dtype)
