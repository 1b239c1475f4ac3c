"""Text: a sample on each line of a .txt, or in each row of a table."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np

from quantcli.data.reading import RawBatch, RawBatches, Reading, corrupt, count_batches
from quantcli.data.records import ARROW_SUFFIXES, JSON_SUFFIXES, open_records
from quantcli.data.texts.fields import TokenFields, text_fields
from quantcli.data.texts.layout import find_layout
from quantcli.data.texts.lines import Row, TextFile, open_text, plain_rows
from quantcli.data.texts.messages import messages_in
from quantcli.data.texts.tables import Table
from quantcli.data.texts.tokens import Encoder
from quantcli.data.texts.windows import continues_text, join_windows, rows_to_join
from quantcli.errors import InputError
from quantcli.graph.signature import Port, ids_port, takes_padding

DEFAULT_BATCH = 8
_FILES_TO_DESCRIBE = 3

_Samples: TypeAlias = Iterable[tuple[Any, str]]  # each with its origin


class Rows(Protocol):
    """A file's text. As a string, it says which part of the file that is."""

    def rows(self) -> Iterator[Row]: ...


@dataclass(frozen=True)
class _Lines:
    file: TextFile

    def rows(self) -> Iterator[Row]:
        return plain_rows(self.file)


@dataclass(frozen=True)
class _Cells:
    table: Table

    def __str__(self) -> str:
        return str(self.table)

    def rows(self) -> Iterator[Row]:
        for row in self.table.rows():
            messages = messages_in(row.texts[0]) if len(row.texts) == 1 else []
            yield Row(row.line, (), messages=messages) if messages else row


def read(paths: Sequence[Path], reading: Reading) -> RawBatches:
    """Two passes, so that no file is held in memory: one checks and counts, one tokenizes."""
    if len(reading.config.column) > 2:
        raise InputError("--column: give it once, or twice for sentence pairs.")
    files: dict[Path, Rows] = {}
    for path in paths:
        with reading.skipping_bad():
            files[path] = _open(path, reading)
    port = ids_port(reading.ports)
    is_tokenized = any(isinstance(file, TokenFields) for file in files.values())
    encoder = Encoder(port, reading, is_tokenized=is_tokenized) if port else None
    counts = {}
    for path, file in files.items():
        with reading.skipping_bad():
            counts[path] = _count(path, file, reading)
    files = {path: files[path] for path, count in counts.items() if count}
    for path, file in islice(files.items(), _FILES_TO_DESCRIBE):
        if not isinstance(file, _Lines):
            reading.notes.append(f"{path}: read {file}.")
        if is_tokenized and not isinstance(file, TokenFields):
            raise InputError(f"{path}: holds text, and other files hold token ids. Give one kind.")
    count = sum(counts.values())
    if port and encoder:
        return _as_tokens(files, count, port, encoder, reading)
    chosen = reading.chosen(count)
    return _as_strings(_usable(files, chosen), len(chosen), reading)


def _as_tokens(
    files: dict[Path, Rows], count: int, port: Port, encoder: Encoder, reading: Reading
) -> RawBatches:
    first = next((row for row, _ in _usable(files, range(1))), Row(0, ()))
    if len(first.texts) == 1 and not reading.config.keep_lines and continues_text(reading):
        lines = _usable(files, rows_to_join(count, encoder, reading))
        texts = ((_texts(row, origin)[0], origin) for row, origin in lines)
        if windows := join_windows(texts, encoder, reading):
            size = _batch_size(port, 1, reading)
            reading.notes.append(
                f"Text: tokenized by {encoder.path}, and joined into {len(windows):,} windows of "
                f"{encoder.max_length} tokens. For a sample a line, give --keep-lines."
            )
            return _batches(windows, len(windows), encoder.batch, size, port, reading)
    # With no mask, the model would take padding for text.
    size = _batch_size(port, DEFAULT_BATCH if takes_padding(reading.ports) else 1, reading)
    reading.notes.append(f"Text: {encoder}, {size} a batch.")
    chosen = reading.chosen(count)
    rows = _usable(files, chosen)
    if first.ids:
        return _batches(rows, len(chosen), encoder.stored, size, port, reading)
    if first.messages:
        encode = partial(encoder, special=False)
        return _batches(_chats(rows, reading), len(chosen), encode, size, port, reading)
    samples = ((_texts(row, origin), origin) for row, origin in rows)
    return _batches(samples, len(chosen), encoder, size, port, reading)


def _as_strings(rows: _Samples, count: int, reading: Reading) -> RawBatches:
    """For a model that tokenizes for itself."""
    port = reading.ports[0]
    shape = (-1, len(reading.config.column) or 1) if len(port.shape or ()) == 2 else (-1,)
    samples = ((_texts(row, origin), origin) for row, origin in rows)
    size = reading.batch_size(port, 1)
    return _batches(
        samples, count, lambda texts: np.array(texts, object).reshape(shape), size, port, reading
    )


def _batch_size(port: Port, default: int, reading: Reading) -> int:
    return 1 if len(port.shape or ()) == 1 else reading.batch_size(port, default)


def _batches(
    samples: _Samples,
    count: int,
    encode: Callable[[list[Any]], object],
    size: int,
    port: Port,
    reading: Reading,
) -> RawBatches:
    def batches(rest: Iterator[tuple[Any, str]]) -> Iterator[RawBatch]:
        while group := list(islice(rest, size)):
            if len(port.shape or ()) == 1 or reading.keeps(len(group), port):
                yield RawBatch(encode([sample for sample, _ in group]), [at for _, at in group])

    return RawBatches(
        batches(iter(samples)), count if size == 1 else count_batches(count, size, port)
    )


def _texts(row: Row, origin: str) -> tuple[str, ...]:
    if not row.texts:
        raise InputError(f"{origin}: holds chat messages, where text is wanted. Give text alone.")
    return row.texts


def _chats(rows: _Samples, reading: Reading) -> _Samples:
    from quantcli.data.texts.chat import ChatTemplate  # Jinja2 is slow to import

    template = ChatTemplate(reading.companions)
    reading.notes.append(f"Chats go through the template in {template.path}.")
    return (((text,), origin) for text, origin in template.texts(rows, reading))


def _open(path: Path, reading: Reading) -> Rows:
    suffix = path.suffix.lower()
    if suffix in (*JSON_SUFFIXES, *ARROW_SUFFIXES):
        return text_fields(open_records(path, reading), reading)
    file = open_text(path, reading)
    config = reading.config
    # Beside --labels, these two flags may be meant for that file alone.
    described = (config.delimiter or config.header) and not config.labels
    if suffix == ".txt" and not (config.column or described):
        return _Lines(file)
    layout = find_layout(file, config.delimiter, config.header, config.column)
    layout = layout.with_text_columns(config.column)
    reading.warnings += layout.doubts
    return _Cells(layout)


def _count(path: Path, file: Rows, reading: Reading) -> int:
    count = 0
    empty = 0
    first_empty = 0
    for row in file.rows():
        if row.problem:
            with reading.skipping_bad():
                raise corrupt(f"{path}:{row.line}", row.problem)
        elif all(row.texts):
            count += 1
        else:
            empty += 1
            first_empty = first_empty or row.line
    if empty and not continues_text(reading):  # in running text they only part paragraphs
        reading.warnings.append(
            f"{path}: {empty} row(s) with no text were left out, the first on line {first_empty}."
        )
    return count


def _usable(files: dict[Path, Rows], chosen: Collection[int]) -> Iterator[tuple[Row, str]]:
    chosen = chosen if isinstance(chosen, range) else set(chosen)
    usable = (
        (row, f"{path}:{row.line}")
        for path, file in files.items()
        for row in file.rows()
        if not row.problem and all(row.texts)
    )
    return (sample for index, sample in enumerate(usable) if index in chosen)
