"""Find a table's delimiter and header. Where the file leaves room for doubt, say so."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from statistics import fmean, median
from typing import Literal, TypeAlias

from quantcli.config.data import Delimiter
from quantcli.data.texts.columns import TEXT_NAMES, cells_of, is_file_name, is_number, normal, words
from quantcli.data.texts.lines import TextFile
from quantcli.data.texts.tables import DELIMITERS, ONE_COLUMN, ROWS_TO_STUDY, Table

Header: TypeAlias = Literal["yes", "no"]
_Likelihood: TypeAlias = Literal["sure", "maybe"]
_Head: TypeAlias = Sequence[tuple[int, Sequence[str]]]

_HEADER_WORDS = TEXT_NAMES | {
    *("label", "id", "question", "answer", "query", "sentence1", "title"),
    *("file", "filename", "path", "transcript", "transcription"),
}
_MISSING = {"na", "nan", "null", "none", "unknown"}


def find_layout(
    file: TextFile,
    delimiter: Delimiter | None = None,
    header: Header | None = None,
    asked: Sequence[str] = (),
) -> Table:
    """`asked` are the columns that the user named or numbered."""
    if delimiter:
        return _with_start(_with_quoting(Table(file, DELIMITERS[delimiter])), header, asked)
    single = Table(file, ONE_COLUMN)
    # Rarest in prose first, since the first wins a tie.
    candidates = [Table(file, DELIMITERS[name]) for name in ("tab", "semicolon", "bar", "comma")]
    candidates.insert(1, Table(file, "\t", quoted=False))
    if next((normal(cells[0]) for _, cells in single.head()), "") in TEXT_NAMES:
        candidates = []
    regular = {table: share for table in candidates if (share := _regularity(table)) >= 0.5}
    doubts: list[str] = []
    for candidate in sorted(regular, key=regular.__getitem__, reverse=True):
        table = _with_start(_with_quoting(candidate), header, asked)
        splits, sure = (True, True) if set(asked) - {"1"} else _splits(table)
        if not sure:
            doubts = [_delimiter_doubt(table, splits)]
        if splits:
            return table if sure else replace(table, doubts=(*doubts, *table.doubts))
    table = _with_start(_with_quoting(single), header, asked)
    return replace(table, doubts=(*doubts, *table.doubts))


def _with_quoting(table: Table) -> Table:
    """Many tab-separated corpora and one-column files have quotes that are only text."""
    if table.delimiter in ("\t", ONE_COLUMN) and any(c is None for _, c in table.records()):
        return replace(table, quoted=False)
    return table


def _regularity(table: Table) -> float:
    """The share of rows that have the usual number of fields, if that is more than one."""
    widths = [len(cells or ()) for _, cells in islice(table.records(), ROWS_TO_STUDY)]
    split = [width for width in widths if width > 1]
    return split.count(_usual(split)) / len(widths) if split else 0


def _splits(table: Table) -> tuple[bool, bool]:
    """Whether the delimiter parts columns and is not punctuation, and whether that is sure."""
    mark = table.delimiter
    body = table.body()
    if mark not in ",;" or not body or (len(table.header) > 1 and not table.doubts):
        return True, True
    columns = [cells for index in range(table.width) if (cells := cells_of(body, index))]
    keys = [c for c in columns if fmean(is_number(v) or is_file_name(v) for v in c) > 0.9]
    if any(2 * len(cells) > len(body) for cells in keys):
        return True, True
    lines = islice(table.file.lines(), table.first_line - 1, table.first_line + ROWS_TO_STUDY)
    text = "".join(lines)
    if f'"{mark}"' in text or any(mark in cell for row in body for cell in row):
        return True, True  # its writer quotes cells, and so would have quoted punctuation
    as_in_prose = len(re.findall(rf"{mark}(?: |(?<=\d,)\d{{3}}\b)", text)) > 0.9 * text.count(mark)
    if not as_in_prose and fmean(len(row) > 1 for row in body) >= 0.9:
        return True, True
    if as_in_prose and len({len(row) for row in body}) > 1:
        return False, True
    return any(1 < len(set(cells)) <= len(cells) / 2 for cells in columns), False  # class names


def _delimiter_doubt(table: Table, splits: bool) -> str:
    name = table.delimiter_name
    if splits:
        return (
            f"{table.file}: was split into columns at its {name}s, which may be only punctuation. "
            f"Give --delimiter none to keep whole lines, or --delimiter {name} to confirm."
        )
    return (
        f"{table.file}: was read as whole lines, but its {name}s may part columns. Give "
        f"--delimiter {name} to split them, or --delimiter none to confirm."
    )


def _with_start(table: Table, header: Header | None, asked: Sequence[str]) -> Table:
    head = table.head()
    if not head:
        return table
    start, found = (0, None) if header == "no" else _find_start(head, asked)
    has_header = bool(found) or header == "yes"
    names = head[start][1] if has_header else []
    line = head[start][0]
    doubts = []
    if found == "maybe" and not header:
        doubts.append(
            f"{table.file}: line {line} ({table.shown(names)}) was taken for a header. Give "
            "--header no if it is data, or --header yes to confirm."
        )
    elif start and not has_header and not _follows_gap(head, start):
        doubts.append(
            f"{table.file}: what is above line {line} was taken for a title. Give --header no if "
            "it is data."
        )
    width = len(names) or _usual([len(cells) for _, cells in head[start:]])
    return replace(
        table, first_line=line + has_header, header=names, width=width, doubts=tuple(doubts)
    )


def _find_start(head: _Head, asked: Sequence[str]) -> tuple[int, _Likelihood | None]:
    """The first row after any titles, and whether it is a header."""
    rows = [cells for _, cells in head]
    names = {normal(column) for column in asked if not column.isdecimal()}
    for index, row in enumerate(rows):
        if names and names <= set(map(normal, row)):
            return index, "sure"
    filled = [_filled(row) for row in rows]
    usual = _usual(filled)
    width = _usual([len(row) for row in rows])
    for index, row in enumerate(rows[:20]):
        # A title has fewer cells than the table; a header may lack the name of an index.
        named = filled[index] + (not row[0].strip())
        if named >= max(min(usual, 2), usual - 1) and (found := _header(row, rows[index + 1 :])):
            # In a single column, only an empty row tells a title from the first texts.
            if usual > 1 or not index or _follows_gap(head, index):
                return index, found
            if found == "sure":
                return index, "maybe"
        if filled[index] >= usual and (usual > 1 or index > 2):
            break
    # A spreadsheet pads its title to the table's width.
    if len(rows) > 1 and filled[0] == 1 < filled[1] and _follows_gap(head, 1):
        return 1, None
    is_data = (len(row) >= width or any(map(is_file_name, row)) for row in rows)
    return next(index for index, found in enumerate(is_data) if found), None


def _follows_gap(head: _Head, index: int) -> bool:
    line, cells = head[index - 1]
    return head[index][0] > line + 1 + "".join(cells).count("\n")


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _header(row: Sequence[str], body: Sequence[Sequence[str]]) -> _Likelihood | None:
    cells = [cell.strip() for cell in row]
    if cells == [str(index) for index in range(len(cells))] and len(cells) > 1:
        # As pandas names columns that have no names; but above numbers, it is a row like them.
        return None if body and all(map(is_number, body[0])) else "sure"
    if cells == ["", *map(str, range(len(cells) - 1))]:
        return "sure"  # the same, after an index
    if any(is_number(cell) or is_file_name(cell) or words(cell) > 5 for cell in cells):
        return None
    body = [other for other in body if other != row]  # joined files repeat the header
    columns = [cells_of(body, index) for index in range(len(cells))]
    pairs = [(cell, below) for cell, below in zip(cells, columns, strict=True) if cell and below]
    known = [cell for cell in cells if normal(cell) in _HEADER_WORDS]
    if len(known) == _filled(cells):
        return "sure"
    if any(cell in below for cell, below in pairs):
        return None  # a label such as "positive"
    sentence = any(words(cell) > 3 and median(map(words, below)) > 3 for cell, below in pairs)
    if known:
        return "maybe" if sentence else "sure"
    if sentence:
        return None  # above sentences, and beside a label such as "N/A"
    keys = [
        cell
        for cell, below in pairs
        if fmean(is_number(value) or is_file_name(value) for value in below) > 0.9
    ]
    if any(cell[0].isalpha() and re.sub(r"\W", "", cell).lower() not in _MISSING for cell in keys):
        return "sure"
    word_above_prose = any(
        re.fullmatch(r"\w+", cell, re.ASCII) and median(map(words, below)) >= 3
        for cell, below in pairs
    )
    return "maybe" if keys or word_above_prose else None


def _usual(counts: Sequence[int]) -> int:
    """The most common; of two as common, the larger."""
    tally = Counter(counts)
    return max(tally, key=lambda count: (tally[count], count))
