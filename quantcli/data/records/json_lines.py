"""JSON Lines, with a string, an object or a list on each line; or one JSON list of such rows."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from quantcli.data.records.record import Cells, Record
from quantcli.data.texts.lines import TextFile
from quantcli.data.texts.messages import messages_in
from quantcli.data.texts.tables import ROWS_TO_STUDY
from quantcli.errors import InputError, first_line


@dataclass(frozen=True)
class JsonLines:
    file: TextFile
    media_columns: Sequence[str] = ()

    @property
    def path(self) -> Path:
        return self.file.path

    def head(self) -> list[Cells]:
        first = list(islice(self.records(()), ROWS_TO_STUDY))
        rows = [record.cells for record in first if not record.problem]
        if first and (not rows or (first[0].problem and self.path.suffix == ".json")):
            raise InputError(
                f"{self.path}:{first[0].line}: {first[0].problem}. Write one JSON value a line."
            )
        return rows

    def records(self, columns: Sequence[str]) -> Iterator[Record]:
        if self._one_list is not None:
            yield from (Record(n, _cells(value)) for n, value in enumerate(self._one_list, 1))
            return
        for number, line in enumerate(self.file.lines(), 1):
            if not line.strip():
                continue
            try:
                value = json.loads(line)
            except (ValueError, RecursionError) as error:
                yield Record(
                    number, {}, f"is not JSON ({first_line(getattr(error, 'msg', error))})"
                )
            else:
                yield Record(number, _cells(value))

    @cached_property
    def _one_list(self) -> list[Any] | None:
        """Data sets and manifests give the name .json to either form."""
        if self.path.suffix.lower() != ".json":
            return None
        if not next(filter(str.strip, self.file.lines()), "").lstrip().startswith("["):
            return None
        with suppress(ValueError, RecursionError):
            value = json.loads("".join(self.file.lines()))
            return None if messages_in(value) else value
        return None


def _cells(value: Any) -> Cells:
    if isinstance(value, dict):
        return value
    if not isinstance(value, list):
        return {"text": value}
    if messages_in(value):
        return {"messages": value}
    return {str(number): item for number, item in enumerate(value, 1)}
