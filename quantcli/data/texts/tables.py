"""The rows of a CSV or TSV file, once its layout is known."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from quantcli.config.data import Delimiter
from quantcli.data.texts.columns import choose_columns, column_label, is_number
from quantcli.data.texts.lines import MAX_LINE_CHARACTERS, Row, TextFile, make_row

ROWS_TO_STUDY = 200
ONE_COLUMN = "\x1f"
DELIMITERS: dict[Delimiter, str] = {
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "bar": "|",
    "space": " ",
    "none": ONE_COLUMN,
}
_SPACES_AFTER_QUOTE = re.compile('(?<=") +$')  # strict parsing would refuse them


@dataclass(frozen=True)
class Table:
    file: TextFile
    delimiter: str
    quoted: bool = True
    first_line: int = 1  # of the data
    header: Sequence[str] = ()
    width: int = 1
    columns: Sequence[int] = (0,)
    doubts: Sequence[str] = ()  # what was assumed, and the flag that settles it

    @property
    def delimiter_name(self) -> Delimiter:
        return next(name for name, mark in DELIMITERS.items() if mark == self.delimiter)

    def __str__(self) -> str:
        single = self.delimiter == ONE_COLUMN
        layout = "a single column" if single else f"{self.delimiter_name}-separated"
        return (
            f"column {' with '.join(column_label(i, self.header) for i in self.columns)} from "
            f"line {self.first_line} ({layout}, {'with a' if self.header else 'no'} header)"
        )

    def with_text_columns(self, asked: Sequence[str]) -> "Table":
        body = [row[: self.width] for row in self.body()]
        if not body:
            return self
        return replace(self, columns=choose_columns(self.file, asked, self.header, body))

    def rows(self) -> Iterator[Row]:
        # Joined files repeat the header; but one of numbers may also be a row of data.
        repeated = () if all(map(is_number, self.header)) else self.header
        for line, cells in self.records():
            if line < self.first_line or cells == repeated:
                continue
            if cells is None:
                yield Row(line, (), "has a quote that is not closed or not doubled")
            elif any(cell.strip() for cell in cells[self.width :]):
                cause = "a quote is missing, or --delimiter must say what parts the columns"
                yield Row(line, (), f"has {len(cells)} fields, not {self.width}; {cause}")
            else:
                yield make_row(line, *(cells[i] if i < len(cells) else "" for i in self.columns))

    def records(self) -> Iterator[tuple[int, list[str] | None]]:
        """The line and cells of each row that is not empty; None for cells that do not parse."""
        reader = csv.reader(
            (_SPACES_AFTER_QUOTE.sub("", line) for line in self.file.lines()),
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        while True:
            line = reader.line_num + 1
            try:
                cells = _next_record(reader)
            except StopIteration:
                return
            except csv.Error:
                yield line, None
                continue
            excel_hint = line == 1 and re.fullmatch("sep=.?", "".join(cells))
            if any(cell.strip() for cell in cells) and not excel_hint:
                yield line, cells

    def head(self) -> list[tuple[int, list[str]]]:
        return [(line, cells) for line, cells in islice(self.records(), ROWS_TO_STUDY) if cells]

    def body(self) -> list[list[str]]:
        """The first rows of data."""
        return [cells for line, cells in self.head() if line >= self.first_line]

    def shown(self, cells: Sequence[str]) -> str:
        return repr(self.delimiter.join(cells)[:60])


def _next_record(reader: Iterator[list[str]]) -> list[str]:
    """csv's limit on a field is the whole process's, so it is raised only for the moment."""
    earlier = csv.field_size_limit(MAX_LINE_CHARACTERS)
    try:
        return next(reader)
    finally:
        csv.field_size_limit(earlier)
