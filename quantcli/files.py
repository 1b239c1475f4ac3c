"""Read text in any usual encoding. Write files whole or not at all, and never over an input."""

import errno
import hashlib
import math
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from quantcli.errors import InputError
from quantcli.temporary import TemporaryFolder

PathLike: TypeAlias = str | os.PathLike[str]

_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]  # the first two only with a mark
_MOST_NAME_BYTES = 255


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Refuse, before any work is done, files that could not or must not be written."""
    inputs = list(inputs)
    seen: set[Path] = set()
    for path in outputs:
        target = output_target(path)
        require_spared(inputs, path)
        if any(target.is_relative_to(other) or other.is_relative_to(target) for other in seen):
            raise InputError(f"{path}: is named for two outputs. Give each its own name.")
        seen.add(target)
        require_writable(path)


def require_spared(inputs: Iterable[Path], output: Path) -> None:
    """Refuse a file or folder whose replacement would replace or delete an input.

    Links count at both ends: where an input's name lies, and where its content does.
    """
    if not os.path.exists(output):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return
    target = output.resolve()
    for source in filter(os.path.exists, inputs):
        if target.samefile(source) and not target.is_dir():
            raise InputError(f"{output}: is also an input. Choose another name for the output.")
        if target.is_dir():
            name = source.parent.resolve() / source.name
            if source.resolve().is_relative_to(target) or name.is_relative_to(target):
                raise InputError(f"{output}: holds an input. Choose another folder for the output.")


def require_writable(path: Path) -> None:
    target = path.resolve()
    folder = next((parent for parent in target.parents if parent.exists()), target)
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"{path}: cannot write in {folder}. Choose another folder.")


def require_readable(path: Path) -> None:
    try:
        path.open("rb").close()
    except OSError as error:
        raise _unreadable(path, error) from error


def is_folder(path: PathLike) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises on a name that is too long)


def listing(folder: Path, *, hidden: bool = False) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if hidden or not path.name.startswith("."))
    except OSError as error:
        raise _unreadable(folder, error) from error


def _unreadable(path: Path, error: OSError) -> InputError:
    return InputError(f"{path}: cannot be read ({error.strerror}). Check its permissions.")


def keep_permissions(earlier: Path, draft: Path) -> None:
    """Give what replaces a file or folder its mode and, if this user may, its owners."""
    if not earlier.exists():
        return
    status = earlier.stat()
    if hasattr(os, "chown"):
        with suppress(PermissionError):
            os.chown(draft, status.st_uid, status.st_gid)
    with suppress(PermissionError):  # some file systems have no modes
        draft.chmod(stat.S_IMODE(status.st_mode))


def output_target(path: Path) -> Path:
    """The file that writing to `path` replaces: the one at the end of any symlinks."""
    try:
        # The system says so only once the folders before the long name exist.
        if any(len(os.fsencode(part)) > _MOST_NAME_BYTES for part in path.parts):
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
        mode = path.stat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return path.resolve()
    except OSError as error:
        raise InputError(f"{path}: cannot write ({error.strerror}). Choose another name.") from None
    if stat.S_ISDIR(mode):
        raise InputError(f"{path}: is a folder. Give a file name for the output.")
    if not stat.S_ISREG(mode):
        raise InputError(
            f"{path}: is a device, pipe or socket, and writing would replace it. Give the name "
            "of an ordinary file."
        )
    return path.resolve()


def fitted_name(stem: str, ending: str) -> str:
    """`stem + ending`. If that is too long for a file, the stem's end gives way to its digest."""
    if len(os.fsencode(stem + ending)) > _MOST_NAME_BYTES:
        ending = f"-{hashlib.sha256(os.fsencode(stem)).hexdigest()[:8]}{ending}"
    while len(os.fsencode(stem + ending)) > _MOST_NAME_BYTES:
        stem = stem[:-1]
    return stem + ending


def is_utf8(path: PathLike) -> bool:
    """ONNX Runtime opens no other path, and a model can name no other data file."""
    return os.fsencode(path) == os.fspath(path).encode("utf-8", "replace")


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the name `path` only once the block ends without an error."""
    target = output_target(path)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        folder = TemporaryFolder(target.parent, ".quantcli-")
        try:
            draft = folder.path / "draft"
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            keep_permissions(target, draft)
            draft.replace(target)
        finally:
            folder.remove()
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


def refuse_lfs_pointer(path: object, head: bytes) -> None:
    if head.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
