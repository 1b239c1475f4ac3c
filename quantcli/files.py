"""Write files whole or not at all, and never over an input."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from quantcli.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]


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
    draft = path.with_name(f".quantcli-{secrets.token_hex(6)}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        unnamed = _open_unnamed(path.parent)
        with unnamed or draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
            if unnamed:
                _link(file, draft)
        draft.replace(path)
    except OSError as error:
        raise InputError(
            f"{path}: cannot write ({error.strerror or error}). Free some space or choose "
            "another folder."
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _open_unnamed(folder: Path) -> BinaryIO | None:
    """A file with no name yet (Linux), so that even a kill leaves nothing behind."""
    if not hasattr(os, "O_TMPFILE") or not Path("/proc/self/fd").is_dir():
        return None
    try:
        return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    except OSError:
        return None


def _link(file: BinaryIO, name: Path) -> None:
    # Only with a directory descriptor does Python call linkat, which follows the link.
    descriptors = os.open("/proc/self/fd", os.O_RDONLY)
    try:
        os.link(str(file.fileno()), name, src_dir_fd=descriptors, follow_symlinks=True)
    finally:
        os.close(descriptors)
