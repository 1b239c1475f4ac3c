"""Text: a sample on each line of a .txt, or in each row of a .csv, .tsv or .jsonl."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import numpy as np

from quantcli.data.conform import describe_ports
from quantcli.data.reading import RawBatch, Reading, Source, corrupt, count_batches
from quantcli.data.texts.json_lines import JsonLines, open_json_lines
from quantcli.data.texts.layout import find_layout
from quantcli.data.texts.lines import Row, TextFile, plain_rows
from quantcli.data.texts.tables import Table
from quantcli.data.texts.tokens import Encoder
from quantcli.errors import InputError
from quantcli.graph.signature import Port, ids_port

DEFAULT_BATCH = 8
_FILES_TO_DESCRIBE = 3

_Rows: TypeAlias = Callable[[], Iterator[Row]]
_Encode: TypeAlias = Callable[[Sequence[tuple[str, ...]]], object]


def suits(ports: Sequence[Port]) -> bool:
    return ids_port(ports) is not None or _takes_strings(ports)


def read(paths: Sequence[Path], reading: Reading) -> Source:
    """Two passes, so that no file is held in memory: one checks and counts, one tokenizes."""
    if not suits(reading.ports):
        raise InputError(
            f"{paths[0]}: is read as text, but the model has no input for token ids; it takes "
            f"{describe_ports(reading.ports)}. Give .npz or .npy arrays, or use --loader."
        )
    if len(reading.config.column) > 2:
        raise InputError("--column: give it once, or twice for sentence pairs.")
    port, encode, size = _encoder(reading)
    files: dict[Path, _Rows] = {}
    count = 0
    for path in paths:
        with reading.skipping_bad():
            rows = _open(path, reading, describe=len(files) < _FILES_TO_DESCRIBE)
            count += _count(path, rows, reading)
            files[path] = rows
    chosen = reading.chosen(count)
    samples = _samples(files, chosen if isinstance(chosen, range) else set(chosen))

    def batches() -> Iterator[RawBatch]:
        while group := list(islice(samples, size)):
            if len(port.shape or ()) == 1 or reading.keeps(len(group), port):
                yield RawBatch(encode([texts for texts, _ in group]), [at for _, at in group])

    return Source(batches(), len(chosen) if size == 1 else count_batches(len(chosen), size, port))


def _takes_strings(ports: Sequence[Port]) -> bool:
    return len(ports) == 1 and ports[0].dtype == np.dtype(object)


def _encoder(reading: Reading) -> tuple[Port, _Encode, int]:
    port = ids_port(reading.ports)
    if port is None:  # the model tokenizes for itself
        port = reading.ports[0]
        shape = (-1, len(reading.config.column) or 1) if len(port.shape or ()) == 2 else (-1,)
        return (
            port,
            lambda texts: np.array(texts, object).reshape(shape),
            reading.batch_size(port, 1),
        )
    encoder = Encoder(port, reading)
    # With no mask, the model would take padding for text.
    unbatched = len(port.shape or ()) == 1
    size = 1 if unbatched else reading.batch_size(port, DEFAULT_BATCH if encoder.masked else 1)
    reading.notes.append(f"Text: {encoder}, {size} a batch.")
    return port, encoder, size


def _open(path: Path, reading: Reading, describe: bool) -> _Rows:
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
        return partial(plain_rows, file)
    layout: JsonLines | Table
    if suffix in (".jsonl", ".ndjson"):
        layout = open_json_lines(file, config.column)
    else:
        layout = find_layout(file, config.delimiter, config.header, config.column)
        layout = layout.with_text_columns(config.column)
        reading.warnings += layout.doubts
    if describe:
        reading.notes.append(f"{path}: read {layout}.")
    return layout.rows


def _count(path: Path, rows: _Rows, reading: Reading) -> int:
    count = empty = first_empty = 0
    for row in rows():
        if row.problem:
            with reading.skipping_bad():
                raise corrupt(f"{path}:{row.line}", row.problem)
        elif all(row.texts):
            count += 1
        else:
            empty, first_empty = empty + 1, first_empty or row.line
    if empty:
        reading.warnings.append(
            f"{path}: {empty} row(s) with no text were left out, the first on line {first_empty}."
        )
    return count


def _samples(
    files: dict[Path, _Rows], chosen: range | set[int]
) -> Iterator[tuple[tuple[str, ...], str]]:
    usable = (
        (row.texts, f"{path}:{row.line}")
        for path, rows in files.items()
        for row in rows()
        if not row.problem and all(row.texts)
    )
    return (sample for index, sample in enumerate(usable) if index in chosen)
