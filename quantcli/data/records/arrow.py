"""Read columns of a Parquet or Arrow file. The only module that needs the parquet extra."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from quantcli.data.reading import corrupt
from quantcli.data.records.record import Cells, Record
from quantcli.data.texts.tables import ROWS_TO_STUDY
from quantcli.errors import first_line, missing_extra
from quantcli.files import refuse_lfs_pointer

try:
    import pyarrow as pa
    import pyarrow.parquet as pq
except ImportError as error:
    raise missing_extra("Reading Parquet or Arrow", "pyarrow", "parquet") from error

_ROWS_AT_ONCE = 64
_BYTES_TO_STUDY = 2**21
_BUFFER_BYTES = 2**20
_WAVEFORM_NAME = re.compile("audio|speech|wav(eform)?|array", re.IGNORECASE)


class ArrowFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as reader:
            self._schema = reader.schema_arrow if _is_parquet(reader) else reader.schema
            self.names: list[str] = self._schema.names
            self.media_columns = [field.name for field in self._schema if _holds_media(field)]

    def count_rows(self) -> int:
        with self._opened() as reader:
            return reader.metadata.num_rows if _is_parquet(reader) else sum(map(len, reader))

    def head(self) -> list[Cells]:
        light = [name for name in self.names if name not in self.media_columns]
        rows: list[Cells] = []
        size = 0.0
        with self._opened() as reader:
            for _, batch in _batches(reader, light, None):
                for index in range(len(batch)):
                    rows.append(dict.fromkeys(self.names) | _cells(batch, index))
                    size += batch.nbytes / len(batch)
                    if len(rows) == ROWS_TO_STUDY or size > _BYTES_TO_STUDY:
                        return rows
        return rows

    def records(
        self, columns: Sequence[str], wanted: Sequence[int] | None = None
    ) -> Iterator[Record]:
        """`wanted` are the rows' indices, from 0 and in order."""
        needed = [n for n in self.names if any(f"{c}.".startswith(f"{n}.") for c in columns)]
        with self._opened() as reader:
            for start, batch in _batches(reader, needed, wanted):
                for row in _between(wanted, start, start + len(batch)):
                    yield Record(row + 1, _cells(batch, row - start))

    def holds_several(self, column: str) -> bool:
        """Whether a cell of media is a list of samples."""
        kind = self._schema.field(column).type
        if pa.types.is_struct(kind):
            return any(inner.name in ("bytes", "path") and _is_list(inner.type) for inner in kind)
        return _is_list(kind) and not pa.types.is_floating(_innermost(kind))

    def feature(self, column: str) -> dict[str, Any]:
        """What the `datasets` library wrote of a column, such as its _type of Image or Audio."""
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            feature = json.loads(self._schema.metadata[b"huggingface"])["info"]["features"][column]
            feature = feature[0] if isinstance(feature, list) else feature
            return dict(feature.get("feature", feature))
        return {}

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """A ParquetFile, or a reader of record batches."""
        try:
            with self.path.open("rb") as file:
                head = file.read(24)
                refuse_lfs_pointer(self.path, head)
                file.seek(0)
                if head.startswith(b"PAR1"):
                    # Otherwise all that was read of the file stays in memory.
                    yield pq.ParquetFile(file, pre_buffer=False, buffer_size=_BUFFER_BYTES)
                elif head.startswith(b"ARROW1"):
                    table = pa.ipc.open_file(file)
                    batches = map(table.get_batch, range(table.num_record_batches))
                    yield pa.RecordBatchReader.from_batches(table.schema, batches)
                else:
                    yield pa.ipc.open_stream(file)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            cause = first_line(error, 120).rstrip(".")
            raise corrupt(self.path, f"is damaged, or not Parquet or Arrow ({cause})") from error


def _batches(
    reader: Any, columns: Sequence[str], wanted: Sequence[int] | None
) -> Iterator[tuple[int, Any]]:
    """Each with the index of its first row. A row group with no wanted row is not read."""
    start = 0
    if not _is_parquet(reader):
        for batch in reader:
            batch.validate(full=True)  # an Arrow file's offsets are otherwise trusted
            yield start, _plain(batch.select(columns))
            start += len(batch)
        return
    for group in range(reader.num_row_groups):
        end = start + reader.metadata.row_group(group).num_rows
        if _between(wanted, start, end):
            for batch in reader.iter_batches(_ROWS_AT_ONCE, [group], columns, use_threads=False):
                yield start, _plain(batch)
                start += len(batch)
        start = end


def _between(wanted: Sequence[int] | None, start: int, end: int) -> Sequence[int]:
    if wanted is None:
        return range(start, end)
    return wanted[bisect_left(wanted, start) : bisect_left(wanted, end)]


def _cells(batch: Any, index: int) -> Cells:
    columns = zip(batch.schema.names, batch.columns, strict=True)
    return {name: column[index].as_py() for name, column in columns}


def _plain(batch: Any) -> Any:
    """With times and dates as their counts: Python's own types cannot hold them all."""
    schema = pa.schema([field.with_type(_plain_type(field.type)) for field in batch.schema])
    return batch if schema == batch.schema else batch.cast(schema)


def _plain_type(kind: Any) -> Any:
    if pa.types.is_temporal(kind) and not pa.types.is_interval(kind):
        return pa.int32() if kind.bit_width == 32 else pa.int64()
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_plain_type(field.type)) for field in kind])
    if pa.types.is_map(kind):
        return pa.map_(_plain_type(kind.key_type), _plain_type(kind.item_type))
    if _is_list(kind) and _plain_type(kind.value_type) != kind.value_type:
        return pa.large_list(_plain_type(kind.value_type))
    return kind


def _is_parquet(reader: Any) -> bool:
    return isinstance(reader, pq.ParquetFile)


def _is_list(kind: Any) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _innermost(kind: Any) -> Any:
    return _innermost(kind.value_type) if _is_list(kind) else kind


def _holds_media(field: Any) -> bool:
    """A file or a waveform, or a list of them."""
    kind = _innermost(field.type)
    if pa.types.is_struct(kind):
        names = {inner.name for inner in kind}
        return "array" in names or "bytes" in names or names == {"path"}
    if pa.types.is_floating(kind):
        return _is_list(field.type) and bool(_WAVEFORM_NAME.fullmatch(field.name))
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)
