"""Read text in any usual encoding. Write files whole or not at all, and never over an input."""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TypeAlias

from quantcli.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]

_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]  # the first two only with a mark


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, outputs that could not or must not be written."""
    sources = [path for path in inputs if path.exists()]
    seen: set[Path] = set()
    for path in outputs:
        if path.is_dir():
            raise InputError(f"{path}: is a folder. Give a file name for the output.")
        if path.exists() and any(path.samefile(source) for source in sources):
            raise InputError(f"{path}: is also an input. Choose another name for the output.")
        if path.resolve() in seen:
            raise InputError(f"{path}: is named for two outputs. Give each its own name.")
        seen.add(path.resolve())
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise InputError(f"{path}: cannot write in {folder}. Choose another folder.")


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the name `path` only once the block ends without an error."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".quantcli-", dir=path.parent) as folder:
            draft = Path(folder) / "draft"
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
    except OSError as error:
        raise InputError(
            f"{path}: cannot write ({error.strerror or error}). Free some space or choose "
            "another folder."
        ) from error


def encoding_of(path: Path) -> str:
    """The first of the usual encodings that the whole file decodes in, or else UTF-8."""
    from charset_normalizer import from_path

    # The library's own ranking takes short or unusual UTF-8 for Windows-1252, so it is not used.
    found = from_path(path, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    return min((match.encoding for match in found), key=_ENCODINGS.index, default="utf_8")


def read_text(path: Path, encoding: str | None = None) -> str:
    return path.read_text(encoding or encoding_of(path)).removeprefix("\ufeff")


def refuse_lfs_pointer(path: Path, head: bytes) -> None:
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
