"""Read columns of a Parquet or Arrow file. The only module that needs the parquet extra."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from quantcli.data.conform import listed
from quantcli.data.reading import corrupt
from quantcli.data.texts.columns import choose_columns
from quantcli.data.texts.json_lines import chat_field, record_row
from quantcli.data.texts.lines import Row
from quantcli.errors import InputError, first_line, missing_extra
from quantcli.files import refuse_lfs_pointer

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError as error:
    raise missing_extra("Reading Parquet or Arrow", "pyarrow", "parquet") from error

_ROWS_AT_ONCE, _ROWS_TO_STUDY = 64, 200


class ArrowFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as reader:
            self._schema = reader.schema_arrow if _is_parquet(reader) else reader.schema

    def count_rows(self) -> int:
        with self._opened() as reader:
            return reader.metadata.num_rows if _is_parquet(reader) else sum(map(len, reader))

    def rows(
        self, columns: Sequence[str], wanted: set[int] | None = None
    ) -> Iterator[tuple[int, list[Any]]]:
        """Each row's number, from 1, and its cells. `wanted` are indices, from 0."""
        start = 0
        with self._opened() as reader:
            parquet = _is_parquet(reader)
            for batch in reader.iter_batches(_ROWS_AT_ONCE, columns=columns) if parquet else reader:
                if not parquet:  # an Arrow file's offsets are otherwise trusted
                    batch.validate(full=True)
                arrays = [batch[name] for name in columns]
                for index in range(len(batch)):
                    if wanted is None or start + index in wanted:
                        yield start + index + 1, [array[index].as_py() for array in arrays]
                start += len(batch)

    def texts(self, asked: Sequence[str]) -> "TextColumns":
        names = self._schema.names
        light = [field.name for field in self._schema if not _holds_files(field.type)]
        head = islice(self.rows(light), _ROWS_TO_STUDY)
        records = [dict(zip(light, cells, strict=True)) for _, cells in head]
        if chat := chat_field(records, asked):
            return TextColumns(self, [chat])
        body = [[v if isinstance(v := r.get(name), str) else "" for name in names] for r in records]
        return TextColumns(self, [names[i] for i in choose_columns(self.path, asked, names, body)])

    def media_column(self, asked: Sequence[str]) -> str:
        found = [field.name for field in self._schema if _holds_files(field.type)]
        chosen = [name for name in found if name in asked] if asked else found
        if len(chosen) == 1:
            return chosen[0]
        if found:
            raise InputError(
                f"{self.path}: has images or audio in {listed(map(repr, found))}. Choose one with "
                "--column."
            )
        raise InputError(
            f"{self.path}: has no column of images or audio, only {listed(self._schema.names)}. "
            "Cast one to Image or Audio and save the data set again, or use --loader."
        )

    def feature_type(self, column: str) -> str | None:
        """Such as Image or Audio, if the `datasets` library wrote the file."""
        with suppress(ValueError, LookupError, TypeError):
            return json.loads(self._schema.metadata[b"huggingface"])["info"]["features"][column][
                "_type"
            ]
        return None

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """A ParquetFile, or a reader of record batches."""
        try:
            with self.path.open("rb") as file:
                head = file.read(24)
                refuse_lfs_pointer(self.path, head)
                file.seek(0)
                if head.startswith(b"PAR1"):
                    yield pq.ParquetFile(file)
                elif head.startswith(b"ARROW1"):
                    table = pa.ipc.open_file(file)
                    batches = map(table.get_batch, range(table.num_record_batches))
                    yield pa.RecordBatchReader.from_batches(table.schema, batches)
                else:
                    yield pa.ipc.open_stream(file)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            cause = first_line(error, 120).rstrip(".")
            raise corrupt(self.path, f"is damaged, or not Parquet or Arrow ({cause})") from error


@dataclass(frozen=True)
class TextColumns:
    file: ArrowFile
    names: Sequence[str]

    def __str__(self) -> str:
        return f"column {' with '.join(map(repr, self.names))}"

    def rows(self) -> Iterator[Row]:
        return (record_row(number, cells, self) for number, cells in self.file.rows(self.names))


def _is_parquet(reader: Any) -> bool:
    return isinstance(reader, pq.ParquetFile)


def _holds_files(kind: Any) -> bool:
    if pa.types.is_struct(kind):
        return {field.name for field in kind} <= {"bytes", "path"}
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
