"""Decide which of the user's files are the samples, who reads them, and which inputs they fill."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeAlias

from quantcli.data.conform import describe_ports, listed
from quantcli.data.file_lists import listed_files
from quantcli.data.inputs import input_groups, takes_numbers, takes_pictures, takes_text
from quantcli.data.named_splits import one_split
from quantcli.data.pictures.label_maps import without_label_maps
from quantcli.data.readers import (
    ARRAYS,
    AUDIO,
    DATA_SETS,
    IMAGES,
    READERS,
    TEST_DATA,
    TEXT,
    Reader,
    reader_for,
)
from quantcli.data.readers.arrays import holds_every_input
from quantcli.data.readers.tables import names_every_input
from quantcli.data.reading import Reading
from quantcli.data.recordings import own_recording
from quantcli.data.sources import expand
from quantcli.errors import InputError
from quantcli.graph.signature import Port

_Kinds: TypeAlias = Mapping[Reader, list[Path]]  # one source's files, by their reader


class Samples(NamedTuple):
    reader: Reader
    paths: list[Path]
    ports: list[Port]


def discover(sources: Sequence[str], reading: Reading) -> list[Samples]:
    """One kind for all the inputs; or, for a model such as CLIP, a kind for each group of them."""
    files = {source: _files(source, reading) for source in sources}
    kinds = {
        source: _by_reader(own, is_named=own == [Path(source).expanduser()])
        for source, own in files.items()
    }
    if not any(kinds.values()):
        names = listed(file.name for own in files.values() for file in own)
        raise InputError(
            f"{listed(sources)}: no samples found{f' among {names}' if names else ''}. Give .npz "
            "or .npy arrays, images, audio (.wav, .flac, .ogg, .mp3), text or tables (.txt, .csv, "
            ".tsv, .jsonl, .parquet, .arrow) or ONNX test data, or read other files with --loader."
        )
    groups = input_groups(reading.ports)
    considered: set[Path] = set()
    if len(groups) == 1:
        found = [_one_kind(kinds, reading, considered)]
    elif complete := _holding_every_input(kinds, reading):
        found = [_one_kind(complete, reading, considered)]
    else:
        found = [_for_group(kinds, replace(reading, ports=group), considered) for group in groups]
    strays = {file: None for own in files.values() for file in own if file not in considered}
    if strays:
        names = listed((file.name for file in strays), 3)
        reading.notes.append(f"Passed over {len(strays)} other file(s): {names}.")
    reading.sample_files += sorted(considered.union(*(samples.paths for samples in found)))
    return found


def _files(source: str, reading: Reading) -> list[Path]:
    files = expand(own_recording(source, reading))
    if reading.config.labels and len(files) > 1:
        labels = Path(reading.config.labels).resolve()
        files = [file for file in files if file.name != labels.name or file.resolve() != labels]
    return files


def _by_reader(files: Sequence[Path], *, is_named: bool = False) -> _Kinds:
    kinds: dict[Reader, list[Path]] = {reader: [] for reader in READERS}
    for file in files:
        if reader := reader_for(file, is_named=is_named):
            kinds[reader].append(file)
    return {reader: own for reader, own in kinds.items() if own}


def _main_reader(kinds: _Kinds, ports: Sequence[Port]) -> Reader:
    """A folder or glob counts for the kind that suits the model, and that it holds most of."""
    usual = [reader for reader in kinds if reader.suits(ports)]
    if not usual and TEXT in kinds and takes_numbers(ports):
        return TEXT
    return max(usual or kinds, key=lambda reader: len(kinds[reader]))


def _one_kind(sources: Mapping[str, _Kinds], reading: Reading, considered: set[Path]) -> Samples:
    """Adds to `considered` the files that need no further word: read, or left out with a reason."""
    candidates = [_candidate(source, kinds, reading) for source, kinds in sources.items() if kinds]
    readers = [reader for reader in READERS if any(c.reader is reader for c in candidates)]
    readers = [reader for reader in readers if reader.suits(reading.ports)] or readers[:1]
    if len(readers) > 1:
        raise InputError(
            f"{listed(sources)}: mixes {' and '.join(reader.kind for reader in readers)}. Give one "
            "kind of data, or calibrate on each and join the results with `quantcli merge`."
        )
    chosen = [candidate for candidate in candidates if candidate.reader is readers[0]]
    considered.update(file for candidate in chosen for file in candidate.considered)
    paths = list(dict.fromkeys(path for candidate in chosen for path in candidate.paths))
    keeps_order = any(candidate.is_listed for candidate in chosen)
    return Samples(readers[0], paths if keeps_order else sorted(paths), reading.ports)


class _Candidate(NamedTuple):
    """What one source offers."""

    reader: Reader
    paths: list[Path]
    considered: list[Path]
    is_listed: bool = False


def _candidate(source: str, kinds: _Kinds, reading: Reading) -> _Candidate:
    reader = _main_reader(kinds, reading.ports)
    paths = kinds[reader]
    if reader in (ARRAYS, TEST_DATA):
        return _Candidate(reader, paths, paths)
    if reader is DATA_SETS:  # Dataset.map leaves its results beside the saved rows
        paths = [path for path in paths if not path.name.startswith("cache-")] or paths
    are_tables = reader in (TEXT, DATA_SETS)
    paths = one_split(source, paths, reading, are_tables=are_tables)
    if reader is IMAGES and takes_pictures(reading.ports):
        paths = without_label_maps(paths, reading)
    if are_tables and (inner := _by_reader(listed_files(paths, reading) or ())):
        inner_reader = _main_reader(inner, reading.ports)
        return _Candidate(inner_reader, inner[inner_reader], kinds[reader], is_listed=True)
    return _Candidate(reader, paths, kinds[reader])


def _holding_every_input(sources: Mapping[str, _Kinds], reading: Reading) -> dict[str, _Kinds]:
    """The sources' arrays or tables, if those need no other kind beside them."""
    present = {reader for kinds in sources.values() for reader in kinds}
    for reader in (TEST_DATA, ARRAYS, DATA_SETS, TEXT):
        paths = [path for kinds in sources.values() for path in kinds.get(reader, ())]
        if not paths:
            continue
        if reader is ARRAYS:
            is_complete = len(present) == 1 or holds_every_input(paths, reading)
        else:
            is_complete = reader is TEST_DATA or names_every_input(paths, reading)
        if is_complete:
            return {s: {reader: kinds[reader]} for s, kinds in sources.items() if reader in kinds}
    return {}


def _for_group(sources: Mapping[str, _Kinds], reading: Reading, considered: set[Path]) -> Samples:
    """The first kind that can fill the group, from the sources that hold mostly that kind."""
    for reader in _readers_for(reading.ports):
        holding = {s: kinds for s, kinds in sources.items() if reader in kinds}
        if reader is TEXT:
            holding = {s: k for s, k in holding.items() if _fills(k[reader], reading)}
        mostly = [s for s, k in holding.items() if len(k[reader]) == max(map(len, k.values()))]
        if holding:
            chosen = {source: {reader: holding[source][reader]} for source in mostly or holding}
            return _one_kind(chosen, reading, considered)
    example = "arrays.npz"
    if takes_text(reading.ports):
        example = "texts.txt"
    elif takes_pictures(reading.ports):
        example = "images/"
    raise InputError(
        f"{listed(sources)}: cannot fill the model's input {describe_ports(reading.ports)}. Add "
        f"another kind of data, as in --data {example}; or keep the model's real inputs with "
        "`quantcli record`."
    )


def _readers_for(ports: Sequence[Port]) -> list[Reader]:
    if takes_text(ports):
        return [TEXT, DATA_SETS, ARRAYS]
    media = [reader for reader in (IMAGES, AUDIO) if reader.suits(ports)]
    return [*media, ARRAYS, DATA_SETS, TEXT]


def _fills(tables: list[Path], reading: Reading) -> bool:
    """A list of pictures is no text, and captions are no list of pictures."""
    lists_files = listed_files(tables, reading.unheard()) is not None
    if takes_text(reading.ports):
        return not lists_files
    return lists_files or takes_numbers(reading.ports)
