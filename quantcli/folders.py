"""Write a folder whole or not at all, and replace only one that quantcli wrote."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypeAlias

from quantcli.errors import InputError
from quantcli.files import keep_permissions, require_spared, require_writable
from quantcli.temporary import TemporaryFolder

MANIFEST = ".quantcli.json"  # each file that was written, with its digest

Content: TypeAlias = Literal["a model", "statistics", "a recording"]
_CONTENTS: dict[str, Content] = {".onnx": "a model", ".qcal": "statistics", ".npz": "a recording"}


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_folder(
    path: Path,
    inputs: Iterable[Path] = (),
    reports: Collection[Path] = (),
    *,
    holds: Content | None = None,
) -> None:
    """Refuse a folder that could not or must not be replaced. `reports` may lie inside it.

    It is to hold what `holds` says, and replaces no folder of another kind.
    """
    try:
        target = path.resolve()
        require_spared(inputs, path)
        require_writable(path)
        if any(target.is_relative_to(report.resolve()) for report in reports):
            raise InputError(f"{path}: is named for two outputs. Give each its own name.")
        if not target.exists():
            return
        if not target.is_dir():
            raise InputError(f"{path}: is a file, and the output is a folder. Choose another name.")
        if os.path.ismount(target) or Path.cwd().is_relative_to(target):
            raise InputError(
                f"{path}: is the current folder or a mount point, and cannot be replaced whole. "
                "Name a new folder inside it."
            )
        if foreign := _foreign_file(target, {report.resolve() for report in reports}):
            raise InputError(
                f"{path}: holds {foreign}, which quantcli did not write or which has changed "
                "since. Choose a new or empty folder."
            )
        if holds and (found := _content(target)) not in (None, holds):
            raise InputError(
                f"{path}: holds {found}, which would be lost. Choose a new or empty folder."
            )
    except OSError as error:
        raise _unwritable(path, error) from error


@contextmanager
def atomic_folder(path: Path, reports: Collection[Path] = ()) -> Iterator[Path]:
    """An empty folder that takes the name `path` only once the block ends without an error.

    The block may remove it, to write nothing.
    """
    try:
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        folder = TemporaryFolder(target.parent, ".quantcli-")
        try:
            draft = folder.path / "draft"
            earlier = folder.path / "earlier"
            draft.mkdir()
            yield draft
            if not draft.exists():
                return
            digests = {name: file_digest(draft / name) for name in _files(draft)}
            (draft / MANIFEST).write_text(json.dumps(digests, indent=1))
            check_folder(path, reports=reports)  # again, as the work may have taken long
            keep_permissions(target, draft)
            try:
                if target.exists():
                    target.rename(earlier)
                draft.rename(target)
            finally:
                if earlier.exists() and not target.exists():
                    earlier.rename(target)
        finally:
            folder.remove()
    except OSError as error:
        raise _unwritable(path, error) from error


def _content(folder: Path) -> Content | None:
    """What quantcli wrote there."""
    suffixes = {Path(name).suffix for name in _files(folder)}
    return next((content for suffix, content in _CONTENTS.items() if suffix in suffixes), None)


def _files(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def _foreign_file(folder: Path, reports: set[Path]) -> str | None:
    try:
        ours = dict(json.loads((folder / MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError):
        ours = {}
    for name in _files(folder):
        file = folder / name
        if name != MANIFEST and file.name != ".DS_Store" and file not in reports:
            unchanged = name in ours and file.is_file() and file_digest(file) == ours[name]
            if not unchanged:
                return name
    return None


def _unwritable(path: Path, error: OSError) -> InputError:
    return InputError(
        f"{path}: cannot write ({error.strerror or error}). Free some space or choose another "
        "folder."
    )
