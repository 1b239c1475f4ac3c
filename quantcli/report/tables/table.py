"""What a table is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple


class Column(NamedTuple):
    title: str
    # A name comes from the user's files; a flag is there to be copied; a tag is one of few words.
    kind: Literal["text", "name", "number", "flag", "tag"] = "text"


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    note: str = ""
    bars: Sequence[float] = ()  # each row's weight from 0 to 1, for views that draw
    about: str = ""  # a file's name, which never goes in the title: views trust that as markup

    def __bool__(self) -> bool:
        return bool(self.rows)

    def without_empty_columns(self) -> "Table":
        """For columns that only some runs fill, such as the graph of an export."""
        filled = [i for i in range(len(self.columns)) if any(row[i] for row in self.rows)]
        columns = [self.columns[i] for i in filled]
        rows = [[row[i] for i in filled] for row in self.rows]
        return replace(self, columns=columns, rows=rows)


def numbers(*titles: str) -> list[Column]:
    return [Column(title, "number") for title in titles]


def relative(values: Sequence[float]) -> list[float]:
    """Each as a share of the largest, for `bars`."""
    largest = max(values, default=0)
    if largest <= 0:
        return [0] * len(values)
    return [max(value, 0) / largest for value in values]
