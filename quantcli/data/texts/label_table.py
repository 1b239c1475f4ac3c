"""Find the labels in a table: class numbers or transcripts, beside any other columns."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from quantcli.config.data import Delimiter
from quantcli.data.conform import listed
from quantcli.data.texts.columns import (
    FILE_SUFFIX,
    ID_NAME,
    LABEL_NAME,
    TEXT_NAMES,
    are_files,
    column_label,
    is_file_name,
    is_number,
    normal,
)
from quantcli.data.texts.layout import Header, find_layout
from quantcli.data.texts.lines import TextFile, plain_rows
from quantcli.data.texts.tables import ONE_COLUMN, Table
from quantcli.errors import InputError

# As people and np.savetxt write numbers. "1,000" is not read as one with a decimal comma.
_NUMBER = re.compile(r"[+-]?\d{1,15}(,00?|(\.\d*)?(e[+-]?\d{1,2})?)", re.IGNORECASE)
_FILE_THEN_TEXT = re.compile(rf"([^,;|\t]+?{FILE_SUFFIX})\s*[\s,;|]\s*(.*)", re.IGNORECASE)
_MOST_TITLES = 3


class LabelTable(NamedTuple):
    labels: list[str]
    others: list[list[str]]  # the other columns, one of which may name the samples
    doubts: Sequence[str] = ()


def whole_number(cell: str) -> int | None:
    if not _NUMBER.fullmatch(cell):
        return None
    value = float(cell.replace(",", "."))
    return int(value) if value.is_integer() and abs(value) < 2**53 else None


def read_label_table(
    file: TextFile, delimiter: Delimiter | None, header: Header | None
) -> LabelTable:
    table = find_layout(file, delimiter, header)
    if not delimiter and table.delimiter == ONE_COLUMN:
        spaced = find_layout(file, "space", header)
        table = spaced if _parts_numbers_and_files(spaced) else find_layout(file, "none", header)
    if table.width == 1 and table.doubts and not header:  # a transcript may be a single word
        table = find_layout(file, delimiter or "none", "no")
    rows = list(replace(table, columns=range(table.width)).rows())
    bad = next((row for row in rows if row.problem), None)
    ragged = not table.header and len({len(row) for row in table.body()}) > 1
    if (
        not delimiter
        and (bad or ragged or table.width == 1)
        and (found := _files_then_texts(table))
    ):
        return found
    if bad:
        raise InputError(f"{file}:{bad.line}: {bad.problem}. Mend that row of --labels.")
    cells = [row.texts for row in rows]
    cells = cells if header else _without_titles(cells)
    if len(cells) == 1 and not table.header and _are_classes(cells[0]):
        return LabelTable(list(cells[0]), [])
    columns = [list(column) for column in zip(*cells, strict=True)]
    if not columns:
        return LabelTable([], [])
    labels = columns.pop(_label_column(table, columns))
    # Class numbers leave no doubt about where the columns and the data begin.
    return LabelTable(labels, columns, () if _are_classes(labels) else table.doubts)


def _is_whole(cell: str) -> bool:
    return whole_number(cell) is not None


def _are_classes(cells: Sequence[str]) -> bool:
    return all(map(_is_whole, cells))


def _parts_numbers_and_files(table: Table) -> bool:
    """Spaces part words too, so they count as delimiters only between such cells."""
    rows = [[cell for cell in row if cell] for row in table.body()]
    return {len(row) for row in rows} == {table.width} != {1} and all(
        all(map(is_number, row)) or (any(map(is_file_name, row)) and any(map(_is_whole, row)))
        for row in rows
    )


def _files_then_texts(table: Table) -> LabelTable | None:
    """Lines of a file's name and then its label, which may hold any delimiter unquoted."""
    lines = [row for row in plain_rows(table.file) if row.line >= table.first_line]
    matches = [m for row in lines if row.texts and (m := _FILE_THEN_TEXT.fullmatch(row.texts[0]))]
    if not matches or len(matches) < len(lines):
        return None
    return LabelTable([match[2] for match in matches], [[match[1] for match in matches]])


def _without_titles(rows: list[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Rows of words above nothing but class numbers are titles, however they are worded."""
    numbered = [any(map(_is_whole, row)) for row in rows]
    start = numbered.index(True) if any(numbered) else 0
    is_title = start <= min(_MOST_TITLES, len(rows) - start) and all(numbered[start:])
    return (
        rows[start:] if is_title and not any(map(is_file_name, rows[0] if rows else ())) else rows
    )


def _label_column(table: Table, columns: Sequence[Sequence[str]]) -> int:
    names = list(table.header) or [""] * len(columns)
    usable = [i for i, cells in enumerate(columns) if any(cells) and not are_files(cells)]
    if not usable:
        raise InputError(f"{table.file}: has no column of labels. Add one, as in `file,label`.")
    named = [i for i in usable if LABEL_NAME.fullmatch(normal(names[i]))]
    ids = [i for i in usable if ID_NAME.fullmatch(names[i].strip())]
    ids += [0] if _counts_rows(columns[0]) else []
    usable = named or [i for i in usable if i not in ids] or usable
    classes = [i for i in usable if 2 * sum(map(_is_whole, columns[i])) > len(columns[i])]
    worded = [i for i in usable if not all(map(is_number, columns[i]))]
    best = classes or [i for i in worded if normal(names[i]) in TEXT_NAMES] or worded or usable
    if len(best) > 1:
        raise InputError(
            f"{table.file}: has more than one column that could hold the labels: "
            f"{listed(column_label(i, names) for i in best)}. Head the right one `label`, or "
            "turn one-hot rows into class numbers."
        )
    return best[0]


def _counts_rows(cells: Sequence[str]) -> bool:
    numbers = [whole_number(cell) for cell in cells]
    return numbers in (list(range(len(cells))), list(range(1, len(cells) + 1)))
