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
            texts = ["" if record.get(key) is None else record[key] for key in self.keys]
            if all(isinstance(text, str) for text in texts):
                yield make_row(line, *texts)
            else:
                yield Row(line, (), f"has something other than a string in the {self}")


def open_json_lines(file: TextFile, asked: Sequence[str]) -> JsonLines:
    head = list(islice(_records(file), _ROWS_TO_STUDY))
    records = [record for _, record in head if isinstance(record, dict)]
    if not records:
        if head:
            raise InputError(f"{file}:{head[0][0]}: {head[0][1]}. Write one JSON value a line.")
        return JsonLines(file, ["text"])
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
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value, 1)}
        yield number, value if isinstance(value, dict) else {"text": value}
