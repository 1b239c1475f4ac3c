"""Decide which columns hold the text, or say why that is not clear."""

import re
from collections.abc import Sequence
from statistics import fmean

from quantcli.data.conform import listed
from quantcli.errors import InputError

TEXT_NAMES = frozenset({"text", "sentence", "content", "review", "prompt", "body", "document"})
FILE_SUFFIX = (
    r"\.(?:np[yz]|pb|jpe?g|jfif|png|bmp|gif|tiff?|webp|p[bgpn]m|jp2|avif|wav|flac|mp3|ogg)"
)
_FILE_NAME = re.compile(f".+{FILE_SUFFIX}", re.IGNORECASE)


def normal(name: str) -> str:
    """A column's name, without the differences that nobody means."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+(]?[\d.,:/ %-]*\d[\d.,:/ %)-]*(e[-+]?\d+)?", cell.strip(), re.I))


def is_file_name(cell: str) -> bool:
    return bool(_FILE_NAME.fullmatch(cell.strip()))


def are_files(cells: Sequence[str]) -> bool:
    return 2 * sum(map(is_file_name, cells)) > len(cells)


def cells_of(rows: Sequence[Sequence[str]], index: int) -> list[str]:
    """One column, without its empty cells."""
    return [row[index] for row in rows if index < len(row) and row[index].strip()]


def choose_columns(
    file: object, asked: Sequence[str], names: Sequence[str], body: Sequence[Sequence[str]]
) -> list[int]:
    """`names` is empty for a table with no header. `body` is its first rows."""
    width = max([len(names), *map(len, body)])
    columns = [cells_of(body, index) for index in range(width)]
    labels = [column_label(index, names) for index in range(width)]
    if asked:
        return [_find(file, column, names, labels) for column in asked]
    worded = [i for i, cells in enumerate(columns) if 2 * sum(map(is_number, cells)) < len(cells)]
    prose = [i for i in worded if fmean(map(words, columns[i])) >= 2] or worded
    named = [i for i in worded if i < len(names) and normal(names[i]) in TEXT_NAMES]
    if len(named) == 1 or len(prose) == 1:
        return named if len(named) == 1 else prose
    if not prose:
        raise InputError(f"{file}: has no column of text. Choose one with --column.")
    whole = "" if names else " If each line is one text, give --delimiter none."
    raise InputError(
        f"{file}: has text in more than one column: {listed(labels[i] for i in prose)}. Choose "
        f"one with --column, or give --column twice for sentence pairs.{whole}"
    )


def words(cell: str) -> float:
    """Roughly, and for scripts without spaces too."""
    return len(cell.split()) + sum(char >= "\u0e00" for char in cell) / 3


def column_label(index: int, names: Sequence[str]) -> str:
    named = index < len(names) and names[index].strip()
    return f"{index + 1} ({named[:40]!r})" if named else str(index + 1)


def _find(file: object, column: str, names: Sequence[str], labels: Sequence[str]) -> int:
    matches = [i for i, name in enumerate(names) if name == column]
    matches = matches or [i for i, name in enumerate(names) if normal(name) == normal(column)]
    if column.isdecimal() and 1 <= int(column) <= len(labels):
        return int(column) - 1
    if len(matches) == 1:
        return matches[0]
    problem = "has more than one column" if matches else "has no column"
    raise InputError(
        f"{file}: {problem} {column!r}. Give --column a name or number from: {listed(labels, 20)}."
    )
