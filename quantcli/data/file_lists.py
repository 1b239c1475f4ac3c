"""A list or a manifest: a table with a column that names the samples' files."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from quantcli.data.inputs import takes_text
from quantcli.data.readers import reader_for
from quantcli.data.readers.tables import fills_fixed_widths
from quantcli.data.reading import Reading, corrupt
from quantcli.data.records import ARROW_SUFFIXES, open_records
from quantcli.data.records.paths import folder_of, named_file
from quantcli.data.records.record import Records, column_names, flattened
from quantcli.data.texts.columns import FILE_SUFFIX, are_files, find_column, is_file_name
from quantcli.errors import InputError

_BYTES_TO_GLANCE_AT = 2**14


def listed_files(tables: Sequence[Path], reading: Reading) -> list[Path] | None:
    """In the order of the rows. None if the tables hold the samples themselves."""
    if not _may_list_files(tables[0], reading) or fills_fixed_widths(tables[0], reading):
        return None
    files: list[Path] = []
    for path in tables:
        source = open_records(path, reading.unheard())
        if column := _file_column(source, reading):
            files += _files(source, *column, reading)
        elif not files and source.head():  # the first that has rows decides
            return None
    return files or None


def _may_list_files(path: Path, reading: Reading) -> bool:
    """A glance, which spares a large corpus being decoded twice."""
    with suppress(OSError, InputError):  # for the file's own reader to report
        if path.suffix.lower() in ARROW_SUFFIXES:
            return not (takes_text(reading.ports) or open_records(path, reading).media_columns)
        with path.open("rb") as file:
            start = file.read(_BYTES_TO_GLANCE_AT).replace(b"\0", b"")
        return bool(re.search(FILE_SUFFIX.encode(), start, re.IGNORECASE))
    return False


def _file_column(source: Records, reading: Reading) -> tuple[str, Path] | None:
    """The column, and the folder that its paths start from."""
    head = [flattened(row) for row in source.head()]
    names = column_names(head)
    cells = {name: [str(row.get(name) or "") for row in head] for name in names}
    found = [name for name in names if are_files(cells[name])]
    if not found:
        return None
    asked = []
    for column in reading.config.column:
        with suppress(InputError):  # it may be for the model's other inputs
            asked.append(names[find_column(source.path, column, names, len(names))])
    suited = [name for name in found if _suits(cells[name], reading)]
    column = next((name for name in asked if name in found), (suited or found)[0])
    folder = folder_of(cells[column], source.path)
    if takes_text(reading.ports) and (len(names) > 1 or folder is None):
        return None  # the text is beside the files' names
    if folder is None:
        raise InputError(
            f"{source.path}: lists files such as {cells[column][0]}, which are neither beside it "
            "nor in the current folder. Run from the folder that they start from, or give the "
            "samples' folder itself."
        )
    which = f" in column {column!r}" if len(names) > 1 else ""
    reading.notes.append(f"{source.path}: read the files that it lists{which}.")
    return column, folder


def _suits(cells: Sequence[str], reading: Reading) -> bool:
    reader = reader_for(Path(next(filter(is_file_name, cells)).strip()))
    return reader is not None and reader.suits(reading.ports)


def _files(source: Records, column: str, folder: Path, reading: Reading) -> list[Path]:
    files = []
    for line, cells, problem in source.records([column]):
        name = str(flattened(cells).get(column) or "")
        file = named_file(name, folder)
        if not problem and not os.path.isfile(file):  # noqa: PTH113 (it raises on a long name)
            problem = f"lists {name[:200]!r}, which is no file"
        with reading.skipping_bad():
            if problem:
                raise corrupt(f"{source.path}:{line}", problem)
            files.append(file)
    return files
