"""Temporary folders that a later run removes if their own was killed.

A run holds a lock on a file inside each of its folders. The system drops the lock when the process
ends, however it ends, so a folder whose lock can be taken belongs to no live run.
"""

import os
import platform
import secrets
import shutil
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path


class TemporaryFolder:
    """It goes away at `remove()`, with the last object that holds it, or when Python exits."""

    def __init__(self, parent: Path, prefix: str) -> None:
        for folder in parent.glob(f"{prefix}*"):
            with suppress(OSError):
                _remove_if_abandoned(folder)
        self.path = parent.absolute() / f"{prefix}{secrets.token_hex(6)}"
        # Its removal is arranged before it exists, so that no Ctrl-C can fall between the two.
        locks: list[int | None] = []
        self.remove = weakref.finalize(self, _remove, self.path, locks)
        self.path.mkdir(0o700)
        locks.append(_lock(self.path))


def _lock_file(folder: Path) -> Path:
    """Named for the host, as locks may not reach across a shared disk, and for the folder, so
    that a copy that someone has kept under another name is not taken for one of ours."""
    return folder / f"{folder.name}@{platform.node()}.lock"


def _remove(folder: Path, locks: list[int | None]) -> None:
    try:
        for lock in locks:
            if lock is not None:
                os.close(lock)  # first, because NFS keeps a folder that holds an open file
        _remove_contents(folder)
        shutil.rmtree(folder, ignore_errors=True)
    except KeyboardInterrupt:  # nothing would try again
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _remove_contents(folder: Path) -> None:
    """All but the lock file, by which a later run finds the rest if this one is killed now."""
    with suppress(OSError):
        for path in set(folder.iterdir()) - {_lock_file(folder)}:
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink()


if sys.platform == "win32":

    def _lock(folder: Path) -> int | None:
        return None

    def _remove_if_abandoned(folder: Path) -> None:
        """Without a lock, a live run's folder cannot be told from a dead one's."""

else:
    import fcntl

    def _lock(folder: Path) -> int | None:
        """Where locking fails, the folder gets no lock file, and no other run will touch it."""
        lock = None
        with suppress(OSError):
            lock, name = tempfile.mkstemp(dir=folder)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            Path(name).rename(_lock_file(folder))  # only now, or it would look abandoned
        return lock

    def _remove_if_abandoned(folder: Path) -> None:
        if folder.is_symlink() or folder.stat().st_uid != os.geteuid():
            return
        with _lock_file(folder).open("r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # raises while its run lives
        shutil.rmtree(folder, ignore_errors=True)
