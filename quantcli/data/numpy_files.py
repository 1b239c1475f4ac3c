"""Open .npy and .npz files from their headers: nothing is allocated yet, or ever unpickled."""

import lzma
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from quantcli.arrays import Array
from quantcli.data.reading import check_size, corrupt
from quantcli.errors import InputError, first_line
from quantcli.files import refuse_lfs_pointer

# NumPy parses a header as Python source, and zipfile lets its codecs' errors through.
_DAMAGE = (
    *(OSError, EOFError, ValueError, TypeError, OverflowError, RuntimeError, SyntaxError),
    *(tokenize.TokenError, struct.error, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)
_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the two fields after it


@dataclass
class StoredArray:
    """An array in a file."""

    path: Path
    member: str | None  # its name in an .npz
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran: bool
    offset: int | None  # of its values in the file; None when they are compressed

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @cached_property
    def whole(self) -> Array:
        check_size(self.nbytes, self.path, "Save it uncompressed, and split it with --batch-size.")
        with _reporting_damage(self.path):
            if self.member is None:
                return np.load(self.path, allow_pickle=False)
            with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as file:
                return np.lib.format.read_array(file, allow_pickle=False)

    def __getitem__(self, rows: Sequence[int]) -> Array:
        if self.offset is None or not self.nbytes:
            return self.whole[rows]
        check_size(self.nbytes // self.shape[0] * len(rows), self.path, "Lower --batch-size.")
        with _reporting_damage(self.path):
            # Mapped afresh each time, so that the pages already read do not stay resident.
            mapped = np.memmap(
                self.path, self.dtype, "r", self.offset, self.shape, "F" if self.fortran else "C"
            )
            return np.asarray(mapped[list(rows)])


def open_arrays(path: Path) -> dict[str, StoredArray]:
    """A file's arrays by name. The one array of an .npy is called arr_0, as np.savez would."""
    with _reporting_damage(path), path.open("rb") as file:
        start = file.read(24)
        file.seek(0)
        if start.startswith(np.lib.format.MAGIC_PREFIX):
            return {"arr_0": _header(file, path, None, path.stat().st_size, 0)}
        refuse_lfs_pointer(path, start)
        if not start.startswith(b"PK"):
            raise corrupt(path, "is not a NumPy file" if start else "is empty")
        arrays = {}
        with zipfile.ZipFile(file) as archive:
            for entry in archive.infolist():
                if entry.filename.endswith(".npy"):
                    with archive.open(entry) as member:
                        arrays[entry.filename.removesuffix(".npy")] = _header(
                            member, path, entry.filename, entry.file_size, _start(file, entry)
                        )
    packed = sum(array.nbytes for array in arrays.values() if array.offset is None)
    check_size(packed, path, "Save it with np.savez, uncompressed, or as several files.")
    return arrays


def _start(file: IO[bytes], entry: zipfile.ZipInfo) -> int | None:
    """Where an uncompressed member's bytes begin in the archive."""
    if entry.compress_type != zipfile.ZIP_STORED:
        return None
    file.seek(entry.header_offset)
    lengths = _ZIP_LOCAL_HEADER.unpack(file.read(_ZIP_LOCAL_HEADER.size))
    start = file.tell() + sum(lengths)
    if start + entry.file_size > file.seek(0, 2):
        raise EOFError(f"{entry.filename} runs past the end of the file")
    return start


def _header(
    file: IO[bytes], path: Path, member: str | None, size: int, start: int | None
) -> StoredArray:
    if np.lib.format.read_magic(file) == (1, 0):
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, fortran, dtype = np.lib.format.read_array_header_2_0(file)
    if dtype.hasobject and member is None:
        raise pickled(path)
    offset = None if start is None else start + file.tell()
    array = StoredArray(path, member, shape, dtype, fortran, offset)
    held = size - file.tell()
    if not dtype.hasobject and (min(shape, default=0) < 0 or array.nbytes > held):
        raise corrupt(
            path, f"is cut short: its header promises {array.nbytes:,} bytes, and {held:,} follow"
        )
    return array


def pickled(path: Path) -> InputError:
    return InputError(
        f"{path}: holds pickled Python objects, which are never loaded. Save plain arrays, as in "
        "np.savez(file, input_name=array), with one file for each shape."
    )


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise corrupt(path, f"cannot be read as NumPy data ({first_line(error)})") from error
