"""A CSV file or the like, of numbers or file names. Every cell is a string."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise
from pathlib import Path

from quantcli.data.reading import Reading
from quantcli.data.records.paths import folder_of
from quantcli.data.records.record import Cells, Record
from quantcli.data.texts.layout import find_layout
from quantcli.data.texts.lines import TextFile
from quantcli.data.texts.tables import ONE_COLUMN, ROWS_TO_STUDY, Table

_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True)
class Delimited:
    table: Table
    media_columns: Sequence[str] = ()

    @property
    def path(self) -> Path:
        return self.table.file.path

    def head(self) -> list[Cells]:
        first = islice(self.records(()), ROWS_TO_STUDY)
        return [record.cells for record in first if not record.problem]

    def records(self, columns: Sequence[str]) -> Iterator[Record]:
        names = self._names()
        rows = replace(self.table, columns=range(self.table.width)).rows()
        for row, following in pairwise(chain(rows, [None])):
            assert row is not None
            problem = row.problem
            if following is None and _TOTAL.fullmatch(next(filter(None, row.texts), "")):
                problem = "is a row of totals, not a sample"
            yield Record(row.line, dict(zip(names, row.texts, strict=False)), problem)

    def _names(self) -> list[str]:
        """A column with no name, or with another's, goes by its number."""
        header = [name.strip() for name in self.table.header]
        if header and header[0].startswith("#"):  # as np.savetxt writes one
            header[0] = header[0].lstrip("# ")
            if self.table.delimiter == " " and not header[0]:
                header = [*header[1:], ""]
        names: dict[str, None] = {}
        for number, name in enumerate(header or [""] * self.table.width, 1):
            names[name if name and name not in names else f"#{number}"] = None
        return list(names)


def open_delimited(file: TextFile, reading: Reading) -> Delimited:
    """Spaces part the columns if nothing else does, unless a line could be one file's path."""
    config = reading.config
    table = find_layout(file, config.delimiter, config.header)
    if table.delimiter == ONE_COLUMN and not config.delimiter:
        spaced = find_layout(file, "space", config.header)
        if spaced.width > 1 and not _lines_are_paths(table):
            table = spaced
    return Delimited(table)


def _lines_are_paths(table: Table) -> bool:
    return folder_of([row[0] for row in table.body()], table.file.path) is not None
