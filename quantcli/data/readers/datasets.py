"""Parquet and Arrow files, as the `datasets` library saves them: text, chats, images or audio."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from quantcli.data.conform import describe_ports
from quantcli.data.readers import audio, images, text
from quantcli.data.reading import Embedded, RawBatches, Reading, SampleFile, corrupt
from quantcli.errors import InputError
from quantcli.graph.signature import Port

if TYPE_CHECKING:
    from quantcli.data.arrow import ArrowFile


def suits(ports: Sequence[Port]) -> bool:
    return text.suits(ports) or images.suits(ports) or audio.suits(ports)


def read(paths: Sequence[Path], reading: Reading) -> RawBatches:
    from quantcli.data.arrow import ArrowFile  # an extra

    if not suits(reading.ports):
        raise InputError(
            f"{paths[0]}: may hold text, images or audio, but the model takes "
            f"{describe_ports(reading.ports)}. Give .npz files with those arrays, or use --loader."
        )
    # Dataset.map leaves its results beside the saved rows.
    paths = [path for path in paths if not path.name.startswith("cache-")] or paths
    if text.suits(reading.ports):
        return text.read_rows(
            paths, reading, lambda path: ArrowFile(path).texts(reading.config.column)
        )
    tables = []
    for path in paths:
        with reading.skipping_bad():
            table = ArrowFile(path)
            tables.append((table, table.media_column(reading.config.column), table.count_rows()))
    if not tables:
        return RawBatches((), 0)
    first, column, _ = tables[0]
    reading.notes.append(f"{first.path}: read column {column!r}.")
    chosen = reading.chosen(sum(count for _, _, count in tables))
    files = _files(tables, set(chosen), reading)
    kind = first.feature_type(column)
    is_audio = kind == "Audio" if kind else audio.suits(reading.ports)
    reader = audio if is_audio else images
    return reader.read_files(files, len(chosen), first.path, reading)


def _files(
    tables: Sequence[tuple["ArrowFile", str, int]], chosen: set[int], reading: Reading
) -> Iterator[SampleFile]:
    start = 0
    for table, column, count in tables:
        with reading.skipping_bad():
            wanted = {index - start for index in chosen if start <= index < start + count}
            for number, (cell,) in table.rows([column], wanted):
                with reading.skipping_bad():
                    yield _file(cell, table.path, number)
        start += count


def _file(cell: Any, table: Path, number: int) -> SampleFile:
    """A cell holds a file's bytes, or else its path."""
    origin = f"{table}:{number}"
    content, path = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, "")
    if content:
        return Embedded(origin, content)
    if path:
        return table.parent / path
    raise corrupt(origin, "is empty")
