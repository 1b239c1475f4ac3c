"""JSON Lines: a string, an object or a list on each line."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from quantcli.data.texts.columns import choose_columns
from quantcli.data.texts.lines import Row, TextFile, make_row
from quantcli.errors import InputError, first_line

_ROWS_TO_STUDY = 200


@dataclass(frozen=True)
class JsonLines:
    file: TextFile
    keys: Sequence[str]

    def __str__(self) -> str:
        return f"field {' with '.join(map(repr, self.keys))}"

    def rows(self) -> Iterator[Row]:
        for line, record in _records(self.file):
            if isinstance(record, str):
                yield Row(line, (), record)
                continue
            yield record_row(line, [record.get(key) for key in self.keys], self)


def record_row(line: int, cells: Sequence[Any], where: object) -> Row:
    if len(cells) == 1 and (messages := _messages(cells[0])):
        return Row(line, (), messages=messages)
    texts = ["" if cell is None else cell for cell in cells]
    if all(isinstance(text, str) for text in texts):
        return make_row(line, *texts)
    return Row(line, (), f"has something other than a string or chat messages in the {where}")


def chat_field(records: Sequence[dict[str, Any]], asked: Sequence[str]) -> str | None:
    """The field that holds chat messages, unless --column names another."""
    fields = [key for record in records for key, cell in record.items() if _messages(cell)]
    return None if asked else "messages" if "messages" in fields else next(iter(fields), None)


def _messages(cell: Any) -> list[dict[str, Any]]:
    """Arrow gives every message the keys of all, with nulls, and templates test for keys."""
    if not isinstance(cell, list) or not all(isinstance(m, dict) and m.get("role") for m in cell):
        return []
    return [{key: value for key, value in m.items() if value is not None} for m in cell]


def open_json_lines(file: TextFile, asked: Sequence[str]) -> JsonLines:
    head = list(islice(_records(file), _ROWS_TO_STUDY))
    records = [record for _, record in head if isinstance(record, dict)]
    if not records:
        if head:
            raise InputError(f"{file}:{head[0][0]}: {head[0][1]}. Write one JSON value a line.")
        return JsonLines(file, ["text"])
    if chat := chat_field(records, asked):
        return JsonLines(file, [chat])
    keys = list(dict.fromkeys(key for record in records for key in record))
    body = [[v if isinstance(v := r.get(key), str) else "" for key in keys] for r in records]
    return JsonLines(file, [keys[index] for index in choose_columns(file, asked, keys, body)])


def _records(file: TextFile) -> Iterator[tuple[int, dict[str, Any] | str]]:
    """Each line's fields, or what is wrong with it."""
    for number, line in enumerate(file.lines(), 1):
        if not line.strip():
            continue
        try:
            value = json.loads(line)
        except (ValueError, RecursionError) as error:
            yield number, f"is not JSON ({first_line(getattr(error, 'msg', error))})"
            continue
        if _messages(value):
            value = {"messages": value}
        elif isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value, 1)}
        yield number, value if isinstance(value, dict) else {"text": value}
