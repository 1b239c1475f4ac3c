"""Text: a sample on each line of a .txt, or in each row of a .csv, .tsv or .jsonl."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np

from quantcli.data.conform import describe_ports
from quantcli.data.reading import RawBatch, RawBatches, Reading, corrupt, count_batches
from quantcli.data.texts.json_lines import open_json_lines
from quantcli.data.texts.layout import find_layout
from quantcli.data.texts.lines import Row, TextFile, plain_rows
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


def suits(ports: Sequence[Port]) -> bool:
    return ids_port(ports) is not None or _takes_strings(ports)


def read(paths: Sequence[Path], reading: Reading) -> RawBatches:
    if not suits(reading.ports):
        raise InputError(
            f"{paths[0]}: is read as text, but the model has no input for token ids; it takes "
            f"{describe_ports(reading.ports)}. Give .npz or .npy arrays, or use --loader."
        )
    return read_rows(paths, reading, lambda path: _open(path, reading))


def read_rows(
    paths: Sequence[Path], reading: Reading, open_file: Callable[[Path], Rows]
) -> RawBatches:
    """Two passes, so that no file is held in memory: one checks and counts, one tokenizes."""
    if len(reading.config.column) > 2:
        raise InputError("--column: give it once, or twice for sentence pairs.")
    port = ids_port(reading.ports)
    encoder = Encoder(port, reading) if port else None
    files: dict[Path, Rows] = {}
    count = 0
    for path in paths:
        with reading.skipping_bad():
            file = open_file(path)
            if len(files) < _FILES_TO_DESCRIBE and not isinstance(file, _Lines):
                reading.notes.append(f"{path}: read {file}.")
            count += _count(path, file, reading)
            files[path] = file
    chosen = reading.chosen(count)
    rows = _usable(files, chosen if isinstance(chosen, range) else set(chosen))
    if port is None or encoder is None:
        return _as_strings(rows, len(chosen), reading)
    first = next((row for row, _ in _usable(files, range(1))), Row(0, ()))
    if len(first.texts) == 1 and not reading.config.keep_lines and continues_text(reading):
        lines = _usable(files, rows_to_join(count, encoder, reading))
        texts = ((_texts(row, at)[0], at) for row, at in lines)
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
    if first.messages:
        chats = _chats(rows, reading)
        return _batches(chats, len(chosen), lambda x: encoder(x, False), size, port, reading)
    samples = ((_texts(row, at), at) for row, at in rows)
    return _batches(samples, len(chosen), encoder, size, port, reading)


def _takes_strings(ports: Sequence[Port]) -> bool:
    return len(ports) == 1 and ports[0].dtype == np.dtype(object)


def _as_strings(rows: _Samples, count: int, reading: Reading) -> RawBatches:
    """For a model that tokenizes for itself."""
    port = reading.ports[0]
    shape = (-1, len(reading.config.column) or 1) if len(port.shape or ()) == 2 else (-1,)
    samples, size = ((_texts(row, at), at) for row, at in rows), reading.batch_size(port, 1)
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
    if row.messages:
        raise InputError(f"{origin}: holds chat messages, where text is wanted. Give text alone.")
    return row.texts


def _chats(rows: _Samples, reading: Reading) -> _Samples:
    from quantcli.data.texts.chat import ChatTemplate  # Jinja2 is slow to import

    template = ChatTemplate(reading.companions)
    reading.notes.append(f"Chats go through the template in {template.path}.")

    def rendered() -> Iterator[tuple[tuple[str], str]]:
        for row, origin in rows:
            with reading.skipping_bad():
                if not row.messages:
                    raise corrupt(origin, "holds text, and the rows before it hold chat messages")
                answered = len(row.messages) > 1 and row.messages[-1]["role"] == "assistant"
                messages = row.messages[:-1] if answered and reading.prompts else row.messages
                yield (template(messages, origin),), origin

    return rendered()


def _open(path: Path, reading: Reading) -> Rows:
    file = TextFile(path, reading.config.encoding)
    if file.encoding == "cp1252" and not reading.config.encoding:
        reading.warnings.append(
            f"{path}: is not UTF-8, and was read as Windows-1252. If that is wrong, name its "
            "encoding with --encoding."
        )
    suffix, config = path.suffix.lower(), reading.config
    # Beside --labels, these two flags may be meant for that file alone.
    described = (config.delimiter or config.header) and not config.labels
    if suffix == ".txt" and not (config.column or described):
        return _Lines(file)
    if suffix in (".jsonl", ".ndjson"):
        return open_json_lines(file, config.column)
    layout = find_layout(file, config.delimiter, config.header, config.column)
    layout = layout.with_text_columns(config.column)
    reading.warnings += layout.doubts
    return layout


def _count(path: Path, file: Rows, reading: Reading) -> int:
    count = empty = first_empty = 0
    for row in file.rows():
        if row.problem:
            with reading.skipping_bad():
                raise corrupt(f"{path}:{row.line}", row.problem)
        elif all(row.texts):
            count += 1
        else:
            empty, first_empty = empty + 1, first_empty or row.line
    if empty and not continues_text(reading):  # in running text they only part paragraphs
        reading.warnings.append(
            f"{path}: {empty} row(s) with no text were left out, the first on line {first_empty}."
        )
    return count


def _usable(files: dict[Path, Rows], chosen: range | set[int]) -> Iterator[tuple[Row, str]]:
    usable = (
        (row, f"{path}:{row.line}")
        for path, file in files.items()
        for row in file.rows()
        if not row.problem and all(row.texts)
    )
    return (sample for index, sample in enumerate(usable) if index in chosen)
