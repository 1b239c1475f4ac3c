"""Images and audio inside Parquet and Arrow files, as the `datasets` library saves them."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from quantcli.data.conform import listed
from quantcli.data.inputs import takes_pictures, takes_sound
from quantcli.data.readers import audio, images
from quantcli.data.reading import Embedded, RawBatches, Reading, SampleFile, corrupt
from quantcli.data.records.record import Cells
from quantcli.errors import InputError

if TYPE_CHECKING:
    from quantcli.data.records.arrow import ArrowFile

_RATE_COLUMNS = ("sampling_rate", "sample_rate")


class _Shard(NamedTuple):
    table: "ArrowFile"
    column: str
    rows: int


def read(paths: Sequence[Path], reading: Reading) -> RawBatches:
    from quantcli.data.records.arrow import ArrowFile  # an extra

    shards = []
    for path in paths:
        with reading.skipping_bad():
            table = ArrowFile(path)
            if rows := table.count_rows():
                shards.append(_Shard(table, _media_column(table, reading), rows))
    if not shards:
        return RawBatches((), 0)
    first, column, _ = shards[0]
    reading.notes.append(f"{first.path}: read column {column!r}.")
    chosen = reading.chosen(sum(shard.rows for shard in shards))
    files = islice(_files(shards, chosen, reading), reading.config.limit)
    kind = first.feature(column).get("_type")
    is_audio = kind == "Audio" if kind in ("Audio", "Image") else takes_sound(reading.ports)
    reader = audio if is_audio else images
    count = None if first.holds_several(column) else len(chosen)
    return reader.read_files(files, count, first.path, reading)


def _media_column(table: "ArrowFile", reading: Reading) -> str:
    found = table.media_columns
    unwanted = "Image" if not takes_pictures(reading.ports) else "Audio"
    suited = [name for name in found if table.feature(name).get("_type") != unwanted]
    asked = reading.config.column
    # A name of another of the file's columns is for the model's other inputs.
    if unknown := [name for name in asked if name not in table.names]:
        raise InputError(
            f"{table.path}: has no column {unknown[0]!r}. Give --column one of "
            f"{listed(table.names)}."
        )
    chosen = [name for name in found if name in asked] or suited or found
    if len(chosen) == 1:
        return chosen[0]
    if found:
        raise InputError(
            f"{table.path}: has images or audio in {listed(map(repr, found))}. Choose one with "
            "--column."
        )
    raise InputError(
        f"{table.path}: has no column of images or audio, only {listed(table.names)}. Cast one to "
        "Image or Audio and save the data set again, or use --loader."
    )


def _files(
    shards: Sequence[_Shard], chosen: Sequence[int], reading: Reading
) -> Iterator[SampleFile]:
    start = 0
    for table, column, rows in shards:
        wanted = [index - start for index in chosen if start <= index < start + rows]
        start += rows
        rate = table.feature(column).get("sampling_rate") or reading.config.sample_rate
        with reading.skipping_bad():
            for number, cells, _ in table.records([column, *_RATE_COLUMNS], wanted):
                items = _items(cells[column]) if table.holds_several(column) else [cells[column]]
                for place, item in enumerate(items, 1):
                    origin = f"{table.path}:{number}" + (f" ({place})" if len(items) > 1 else "")
                    with reading.skipping_bad():
                        yield _file(item, _rate(item, cells) or rate, table.path, origin)


def _items(cell: Any) -> list[Any]:
    """A list of files is stored as such, or as one list of their bytes and one of their paths."""
    if isinstance(cell, dict):
        lists = {key: value for key, value in cell.items() if isinstance(value, list)}
        return [dict(zip(lists, item, strict=True)) for item in zip(*lists.values(), strict=False)]
    return cell or []


def _rate(item: Any, cells: Cells) -> int | None:
    known = cells | item if isinstance(item, dict) else cells
    return next((known[name] for name in _RATE_COLUMNS if known.get(name)), None)


def _file(item: Any, rate: int | None, table: Path, origin: str) -> SampleFile:
    """An item holds a file's bytes, a waveform, or else a file's path."""
    if not isinstance(item, dict):
        item = {"array" if isinstance(item, list) else "bytes": item}
    if isinstance(item.get("bytes"), bytes) and item["bytes"]:
        return Embedded(origin, item["bytes"])
    if item.get("array"):
        from quantcli.data.sounds.clips import as_clip  # an extra

        if rate is None:
            raise InputError(f"{origin}: has no sampling_rate. Give it with --sample-rate.")
        return as_clip(origin, item["array"], rate)
    if item.get("path"):
        return table.parent / str(item["path"])
    raise corrupt(origin, "is empty")
