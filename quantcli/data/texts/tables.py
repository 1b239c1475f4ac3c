"""CSV and TSV files: find the delimiter, the header and the text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from statistics import median

from quantcli.data.texts.columns import (
    TEXT_NAMES,
    choose_columns,
    column_label,
    is_number,
    normal,
    words,
)
from quantcli.data.texts.lines import MAX_LINE_CHARACTERS, Row, TextFile, make_row

_ROWS_TO_STUDY = 200
_ONE_COLUMN = "\x1f"
_SPACES_AFTER_QUOTE = re.compile('(?<=") +$')  # strict parsing would refuse them
# Rarest in prose first, since the first wins a tie.
_DELIMITERS = {"\t": "tab", ";": "semicolon", "|": "bar", ",": "comma"}
_HEADER_WORDS = TEXT_NAMES | {"label", "id", "question", "answer", "query", "sentence1", "title"}


@dataclass(frozen=True)
class Table:
    file: TextFile
    delimiter: str
    quoted: bool = True
    first_line: int = 1  # of the data
    header: Sequence[str] = ()
    width: int = 1
    columns: Sequence[int] = (0,)

    def __str__(self) -> str:
        layout = _DELIMITERS.get(self.delimiter)
        return (
            f"column {' with '.join(column_label(i, self.header) for i in self.columns)} from "
            f"line {self.first_line} ({f'{layout}-separated' if layout else 'a single column'}, "
            f"{'with a' if self.header else 'no'} header)"
        )

    def rows(self) -> Iterator[Row]:
        for line, cells in self.records():
            if line < self.first_line or cells == self.header:  # joined files repeat the header
                continue
            if cells is None:
                yield Row(line, (), "has a quote that is not closed or not doubled")
            elif any(cell.strip() for cell in cells[self.width :]):
                yield Row(
                    line, (), f"has {len(cells)} fields, not {self.width}; a quote is missing"
                )
            else:
                yield make_row(line, *(cells[i] if i < len(cells) else "" for i in self.columns))

    def records(self) -> Iterator[tuple[int, list[str] | None]]:
        """The line and cells of each row that is not empty; None for cells that do not parse."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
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
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error:
                yield line, None
                continue
            excel_hint = line == 1 and re.fullmatch("sep=.?", "".join(cells))
            if any(cell.strip() for cell in cells) and not excel_hint:
                yield line, cells

    def head(self) -> list[tuple[int, list[str]]]:
        return [(line, cells) for line, cells in islice(self.records(), _ROWS_TO_STUDY) if cells]


def open_table(file: TextFile, asked: Sequence[str]) -> Table:
    table = _with_delimiter(file)
    head = table.head()
    if not head:
        return table
    start, has_header = _find_start([cells for _, cells in head], asked)
    if not has_header and not start and _starts_with_title(head):
        start = 1
    header = head[start][1] if has_header else []
    body = [cells for _, cells in head[start + has_header :]]
    width = len(header) or _usual([len(cells) for cells in body])
    return replace(
        table,
        first_line=head[start][0] + has_header,
        header=header,
        width=width,
        columns=choose_columns(file, asked, header, [row[:width] for row in body])
        if body
        else (0,),
    )


def _with_delimiter(file: TextFile) -> Table:
    """The delimiter that gives most rows the same number of fields."""
    candidates = [Table(file, delimiter) for delimiter in _DELIMITERS]
    candidates.insert(1, Table(file, "\t", quoted=False))
    table = max(candidates, key=_regularity)
    single = Table(file, _ONE_COLUMN)
    first = next((normal(cells[0]) for _, cells in single.head()), "")
    if _regularity(table) < 0.5 or first in TEXT_NAMES:
        table = single
    # Many tab-separated corpora and one-column files have quotes that are only text.
    if table.delimiter in ("\t", _ONE_COLUMN) and any(c is None for _, c in table.records()):
        return replace(table, quoted=False)
    return table


def _regularity(table: Table) -> float:
    widths = [len(cells or ()) for _, cells in islice(table.records(), _ROWS_TO_STUDY)]
    split = [width for width in widths if width > 1]
    return split.count(_usual(split)) / len(widths) if split else 0


def _find_start(rows: Sequence[Sequence[str]], asked: Sequence[str]) -> tuple[int, bool]:
    """The first row after any titles, and whether it is a header."""
    names = {normal(column) for column in asked if not column.isdecimal()}
    for index, row in enumerate(rows):
        if names and names <= set(map(normal, row)):
            return index, True
    filled = [_filled(row) for row in rows]
    usual, width = _usual(filled), _usual([len(row) for row in rows])
    for index, row in enumerate(rows[:20]):
        # A title has fewer cells than the table; a header may lack the name of an index.
        named = filled[index] + (not row[0].strip())
        if named >= max(min(usual, 2), usual - 1) and _is_header(row, rows[index + 1 :]):
            return index, True
        if filled[index] >= usual and (usual > 1 or index > 2):
            break
    return next(i for i, row in enumerate(rows) if len(row) >= width), False


def _starts_with_title(head: Sequence[tuple[int, Sequence[str]]]) -> bool:
    """One cell, padded to the table's width as spreadsheets save it, and then an empty row."""
    if len(head) < 2:
        return False
    (line, title), (next_line, row) = head[:2]
    return _filled(title) == 1 < _filled(row) and next_line > line + 1 + "".join(title).count("\n")


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_header(row: Sequence[str], body: Sequence[Sequence[str]]) -> bool:
    cells = [cell.strip() for cell in row]
    if cells == [str(index) for index in range(len(cells))] and len(cells) > 1:
        return True  # as pandas names columns that have no names
    if any(is_number(cell) or words(cell) > 5 for cell in cells):
        return False
    if any(normal(cell) in _HEADER_WORDS for cell in cells):
        return True
    columns = [[r[i] for r in body if i < len(r) and r[i].strip()] for i in range(len(cells))]
    pairs = [(cell, below) for cell, below in zip(cells, columns, strict=True) if cell and below]
    if any(cell in below for cell, below in pairs):
        return False  # a label such as "positive"
    if any(words(cell) > 3 and median(map(words, below)) > 3 for cell, below in pairs):
        return False  # a sentence above sentences, beside a label such as "N/A"
    return any(
        sum(map(is_number, below)) > 0.9 * len(below)
        or (bool(re.fullmatch(r"\w+", cell, re.ASCII)) and median(map(words, below)) >= 3)
        for cell, below in pairs
    )


def _usual(counts: Sequence[int]) -> int:
    """The most common; of two as common, the larger."""
    tally = Counter(counts)
    return max(tally, key=lambda count: (tally[count], count))
