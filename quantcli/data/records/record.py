"""What every file of rows offers."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias

Cells: TypeAlias = dict[str, Any]  # by column

_DEEPEST = 3  # levels of nesting that are looked into


class Record(NamedTuple):
    line: int  # or the row's number, from 1
    cells: Cells
    problem: str | None = None


class Records(Protocol):
    @property
    def path(self) -> Path: ...

    @property
    def media_columns(self) -> Sequence[str]:
        """Those that hold images or audio themselves."""

    def head(self) -> list[Cells]:
        """The first rows, to choose columns by. Media are left out, as None."""

    def records(self, columns: Sequence[str]) -> Iterator[Record]:
        """With at least these columns, where a row has them."""


def column_names(rows: Sequence[Cells]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def flattened(cells: Mapping[str, Any], depth: int = _DEEPEST) -> Cells:
    """The cells, and then those nested in them, under names such as translation.en."""
    flat = dict(cells)
    for name, cell in cells.items():
        if isinstance(cell, dict) and depth:
            flat |= {f"{name}.{key}": inner for key, inner in flattened(cell, depth - 1).items()}
    return flat
