"""Decide which columns hold the text, or say why that is not clear."""

import re
from collections.abc import Sequence
from statistics import fmean

from quantcli.data.conform import listed
from quantcli.errors import InputError

TEXT_NAMES = frozenset({"text", "sentence", "content", "review", "prompt", "body", "document"})
_KEY_NAMES = frozenset({"uid", "uuid", "guid", "key", "hash", "label", "lang", "language", "split"})
FILE_SUFFIX = (
    r"\.(?:np[yz]|pb|jpe?g|jfif|png|bmp|gif|tiff?|webp|p[bgpn]m|jp2|avif|wav|flac|mp3|og[ga]|opus)"
)
LABEL_NAME = re.compile(r"(label|class|target|category|y)(e?s|id|index|idx)?|transcript(ion)?s?")
ID_NAME = re.compile(r"(.*[\s_-])?(id|index|idx)|unnamed: \d+|__index_level_\d+__", re.IGNORECASE)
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
        return [find_column(file, column, names, width) for column in asked]
    worded = [i for i, cells in enumerate(columns) if 2 * sum(map(is_number, cells)) < len(cells)]
    prose = [i for i in worded if is_prose(columns[i])]
    if not prose:  # single words will do, but not those that only name or class their rows
        prose = [i for i in worded if width == 1 or not _are_keys(columns[i], names[i : i + 1])]
    named = [i for i in worded if i < len(names) and normal(names[i]) in TEXT_NAMES]
    if len(named) == 1 or len(prose) == 1:
        return named if len(named) == 1 else prose
    if not prose:
        raise InputError(
            f"{file}: has no column of text, among {listed(labels, 20)}. Choose one with --column."
        )
    whole = "" if names else " If each line is one text, give --delimiter none."
    raise InputError(
        f"{file}: has text in more than one column: {listed(labels[i] for i in prose)}. Choose "
        f"one with --column, or give --column twice for sentence pairs.{whole}"
    )


def is_prose(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell.strip()]
    if 2 * sum(is_number(cell) or is_file_name(cell) for cell in filled) >= len(filled):
        return False
    return fmean(map(words, filled)) >= 2


def _are_keys(cells: Sequence[str], name: Sequence[str]) -> bool:
    if any(ID_NAME.fullmatch(n.strip()) or normal(n) in _KEY_NAMES for n in name):
        return True
    are_codes = 2 * sum(bool(re.search(r"\d|://", cell)) for cell in cells) > len(cells)
    are_classes = 4 * len(set(cells)) <= len(cells)
    return are_codes or are_classes or are_files(cells)


def words(cell: str) -> float:
    """Roughly, and for scripts without spaces too."""
    return len(cell.split()) + sum(char >= "\u0e00" for char in cell) / 3


def column_label(index: int, names: Sequence[str]) -> str:
    named = index < len(names) and names[index].strip()
    return f"{index + 1} ({named[:40]!r})" if named else str(index + 1)


def find_column(file: object, column: str, names: Sequence[str], width: int) -> int:
    labels = [column_label(index, names) for index in range(width)]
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
