"""The files that a table's cells name."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from quantcli.data.texts.columns import is_file_name

_NAMES_TO_TRY = 8
_SUBFOLDERS_TO_TRY = 16


def named_file(name: str, folder: Path) -> Path:
    """macOS spells an accented letter in another way than the lists that others write."""
    path = os.path.expanduser(name.strip().replace("\\", "/"))  # noqa: PTH111
    spellings = (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
    files = (folder / spelling for spelling in spellings)
    return next(filter(os.path.isfile, files), folder / path)


def folder_of(names: Sequence[str], table: Path) -> Path | None:
    """The folder that the names are relative to; None if they name no files."""
    tried = list(filter(is_file_name, names))[:_NAMES_TO_TRY]
    for folder in _places(table.parent):
        if any(os.path.isfile(named_file(name, folder)) for name in tried):  # noqa: PTH113
            return folder
    return None


def _places(home: Path) -> Iterator[Path]:
    yield home
    yield Path()
    yield home.absolute().parent
    with suppress(OSError):  # as Common Voice keeps its clips/
        yield from islice(sorted(home.glob("*/")), _SUBFOLDERS_TO_TRY)
