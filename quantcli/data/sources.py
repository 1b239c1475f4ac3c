"""From one --data value, be it a file, a folder, a glob or standard input, to its files."""

import functools
import glob
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from quantcli.errors import InputError

_CLUTTER = ("__MACOSX", "__pycache__", "@eaDir", "Thumbs.db", "desktop.ini")


def expand(source: str) -> list[Path]:
    """Every file that one --data value stands for."""
    files: list[Path] = []
    for path in named_paths(source):
        if os.path.isdir(path):  # noqa: PTH112
            files += _walk(path, frozenset())
        elif source != "-" or not _is_clutter(path.name):
            files.append(path)
    return files


def named_paths(source: str) -> list[Path]:
    """The files and folders that one --data value names."""
    if source == "-":
        return [_existing(line) for line in _piped_paths(sys.stdin)]
    pattern = os.path.expanduser(source)  # noqa: PTH111
    if os.path.lexists(pattern) or not any(char in pattern for char in "*?["):
        return [_existing(pattern)]
    matches = sorted(map(Path, glob.glob(pattern, recursive=True)))  # noqa: PTH207
    if not matches:
        raise InputError(f"{source}: matches no file. Check the pattern and the current folder.")
    spelled = Path(pattern).parts  # a hidden folder that the pattern names is wanted
    return [p for p in matches if not any(_is_clutter(n) and n not in spelled for n in p.parts)]


@functools.lru_cache(maxsize=1)  # a pipe is read once, and a run may open its data again
def _piped_paths(pipe: TextIO | None) -> list[str]:
    try:
        text = "" if pipe is None or pipe.isatty() else pipe.read().removeprefix("\ufeff")
    except (OSError, ValueError) as error:  # closed, open only for writing, or not text
        raise InputError(f"-: cannot read standard input ({error}). Pipe paths in.") from error
    lines = text.split("\0") if "\0" in text else text.splitlines()  # find -print0
    if not any(line.strip() for line in lines):
        raise InputError("-: no paths on standard input. Pipe them in, one a line.")
    return [line for line in lines if line.strip()]


def _existing(name: str) -> Path:
    # Path.exists raises on a name that is too long, and takes "" for the current folder.
    if not os.path.exists(name):  # noqa: PTH110
        raise InputError(f"{name or repr(name)}: no such file or folder. Check the path.")
    return Path(name)


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # a link back to a folder that holds it
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        for entry in entries:
            if _is_clutter(entry.name):
                continue
            if entry.is_dir():
                yield from _walk(Path(entry.path), above | {real})
            elif entry.is_file() or entry.is_symlink():  # a broken link is a bad sample
                yield Path(entry.path)
    except OSError as error:
        raise InputError(
            f"{error.filename or folder}: cannot be listed ({error.strerror}). "
            "Check its permissions."
        ) from error


def _is_clutter(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _CLUTTER
