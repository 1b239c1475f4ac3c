"""Keep large tensors on disk, so that weights are never all in memory at once."""

import errno
import functools
import gc
import math
import secrets
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.errors import InputError, ScratchError
from quantcli.files import is_utf8
from quantcli.temporary import TemporaryFolder

# Smaller tensors stay inside the graph, where shape inference can read them.
LARGE_BYTES = 8192
_CHUNK_BYTES = 1 << 24
_SWEEP_BYTES = 1 << 28
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Scratch(TemporaryFolder):
    """A folder in TMPDIR."""

    def __init__(self) -> None:
        self._unswept = 0  # bytes
        try:
            parent = Path(tempfile.gettempdir()).resolve()
            if not is_utf8(parent):
                raise ScratchError(
                    f"{parent}: ONNX Runtime cannot open scratch files here, as the folder's name "
                    "is not UTF-8. Set TMPDIR to another folder."
                )
            super().__init__(parent, "quantcli-")
        except OSError as error:
            raise ScratchError.at(tempfile.tempdir or "TMPDIR", error.strerror) from error

    def new_file(self, suffix: str = ".bin") -> Path:
        return self.path / f"{secrets.token_hex(8)}{suffix}"

    def sweep_before(self, count: int) -> None:
        """A dropped graph is a cycle, so its tensors' files wait for the garbage collector."""
        self._unswept += count
        if self._unswept > _SWEEP_BYTES:
            self._unswept = 0
            gc.collect()


@functools.cache
def scratch() -> Scratch:
    """The process's scratch folder. Sessions need a graph and its weights side by side."""
    return Scratch()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder for the length of the block. Running out of room there is blamed on TMPDIR."""
    try:
        with tempfile.TemporaryDirectory(dir=scratch().path, ignore_cleanup_errors=True) as folder:
            yield Path(folder)
    except (OSError, InputError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        if isinstance(cause, OSError) and cause.errno in _NO_ROOM:
            raise ScratchError.at(tempfile.tempdir, cause.strerror) from cause
        raise


def write_scratch(path: Path, chunks: Iterable[Any]) -> None:
    """Append buffers to a scratch file."""
    try:
        with path.open("ab") as file:
            file.writelines(chunks)
    except OSError as error:
        raise ScratchError.at(path.parent, error.strerror) from error


class FileTensor(ir.ExternalTensor):
    """A tensor in a file, read afresh each time: no mapping, descriptor or copy stays behind."""

    owner: "FileTensor | None" = None  # of a view: it keeps their scratch file from being deleted

    def __init__(
        self, path: Path, offset: int, dtype: ir.DataType, shape: Iterable[int], name: str = ""
    ) -> None:
        dims = ir.Shape(list(shape))
        length = math.ceil(math.prod(dims.numpy()) * dtype.itemsize)
        super().__init__(
            path.name, offset, length, dtype, shape=dims, name=name, base_dir=path.parent
        )

    def read(self, start: int, count: int) -> Array:
        """Bytes of the tensor, as uint8."""
        return np.fromfile(self.path, np.uint8, count, offset=(self.offset or 0) + start)

    def numpy(self) -> Array:
        raw = self.read(0, self.nbytes)
        if self.dtype.bitwidth < 8:
            return ir.PackedTensor(raw, self.dtype, shape=self.shape).numpy()
        return raw.view(self.dtype.numpy()).reshape(self.shape.numpy())

    def __array__(self, dtype: Any = None) -> Array:
        return np.asarray(self.numpy(), dtype)

    def tobytes(self) -> bytes:
        return self.read(0, self.nbytes).tobytes()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another machine gets the bytes, and keeps them in its own scratch folder."""
        return spill, ([self.read(0, self.nbytes)], self.dtype, self.shape.numpy())

    def mapped(self) -> Array:
        """The values with no copy. They take memory only once read, and until the array goes."""
        return np.memmap(self.path, self.dtype.numpy(), "r", self.offset or 0, self.shape.numpy())

    def part(self, rows: slice, columns: slice) -> Array:
        """Neighbouring rows and columns of a matrix."""
        height, width = self.shape.numpy()
        wanted_rows = range(height)[rows]
        wanted_columns = range(width)[columns]
        if len(wanted_columns) == width:
            return read_rows(self, wanted_rows.start, len(wanted_rows))
        part = np.empty((len(wanted_rows), len(wanted_columns)), self.dtype.numpy())
        with Path(self.path).open("rb", buffering=0) as file:
            for row, buffer in zip(wanted_rows, part.view(np.uint8), strict=True):
                file.seek((self.offset or 0) + (row * width + wanted_columns.start) * part.itemsize)
                file.readinto(buffer.data)
        return part

    def view(self, shape: Iterable[int], start: int = 0) -> "FileTensor":
        """The same bytes, from `start` on, in another shape."""
        view = FileTensor(Path(self.path), (self.offset or 0) + start, self.dtype, shape)
        view.owner = self
        return view


class DerivedMatrix(FileTensor):
    """A matrix that is computed from a stored one as it is read, and so takes no room on disk."""

    def __init__(
        self, dtype: ir.DataType, shape: Iterable[int], part: Callable[[slice, slice], Array]
    ) -> None:
        super().__init__(Path("derived"), 0, dtype, shape)
        self._part = part

    def read(self, start: int, count: int) -> Array:
        row_bytes = self.nbytes // self.shape.numpy()[0]
        first, skipped = divmod(start, row_bytes)
        rows = self.part(slice(first, math.ceil((start + count) / row_bytes)), slice(None))
        return rows.reshape(-1).view(np.uint8)[skipped : skipped + count]

    def mapped(self) -> Array:
        return self.numpy()

    def part(self, rows: slice, columns: slice) -> Array:
        return np.ascontiguousarray(self._part(rows, columns))

    def view(self, shape: Iterable[int], start: int = 0) -> FileTensor:
        shape = tuple(shape)
        return spill(
            [self.read(start, math.prod(shape) * int(self.dtype.itemsize))], self.dtype, shape
        )


def matrix_slice(matrix: FileTensor, axis: int, start: int, count: int) -> FileTensor:
    """Up to `count` rows or columns, which stay on disk."""
    shape = list(matrix.shape.numpy())
    row_bytes = matrix.nbytes // shape[0]
    shape[axis] = min(count, shape[axis] - start)
    if axis == 0 and not isinstance(matrix, DerivedMatrix):
        return matrix.view(shape, start * row_bytes)

    def part(rows: slice, columns: slice) -> Array:
        runs = [rows, columns]
        within = range(start, start + shape[axis])[runs[axis]]
        runs[axis] = slice(within.start, within.stop)
        return matrix.part(*runs)

    return DerivedMatrix(matrix.dtype, shape, part)


def transposed_matrix(matrix: FileTensor) -> FileTensor:
    shape = matrix.shape.numpy()[::-1]
    return DerivedMatrix(matrix.dtype, shape, lambda rows, columns: matrix.part(columns, rows).T)


def scaled_matrix(matrix: FileTensor, factor: Array, divisor: Array) -> FileTensor:
    """matrix * factor / divisor, where both broadcast over it."""
    shape = matrix.shape.numpy()

    def part(rows: slice, columns: slice) -> Array:
        values = matrix.part(rows, columns)
        for operation, operand in ((np.multiply, factor), (np.divide, divisor)):
            if (operand != 1).any():
                operation(values, np.broadcast_to(operand, shape)[rows, columns], out=values)
        return values

    return DerivedMatrix(matrix.dtype, shape, part)


def byte_chunks(tensor: ir.TensorProtocol) -> Iterator[Any]:
    """A tensor's bytes, in buffers of bounded size where it lives in a file."""
    if not isinstance(tensor, FileTensor):
        yield tensor.tobytes()
        return
    for start in range(0, tensor.nbytes, _CHUNK_BYTES):
        yield tensor.read(start, min(_CHUNK_BYTES, tensor.nbytes - start)).data


def read_rows(tensor: ir.TensorProtocol, start: int, count: int) -> Array:
    """Up to `count` slices along the first axis."""
    if not isinstance(tensor, FileTensor):
        return tensor.numpy()[start : start + count]
    rows, *rest = tensor.shape.numpy()
    row_bytes = tensor.nbytes // rows
    raw = tensor.read(start * row_bytes, min(count, rows - start) * row_bytes)
    return raw.view(tensor.dtype.numpy()).reshape(-1, *rest)


def read_columns(matrix: ir.TensorProtocol, start: int, count: int) -> Array:
    """Up to `count` of them."""
    if not isinstance(matrix, FileTensor):
        return matrix.numpy()[:, start : start + count]
    return matrix.part(slice(None), slice(start, start + count))


def row_chunks(tensor: ir.TensorProtocol) -> Iterator[Array]:
    """A tensor in slices of bounded size along its first axis."""
    shape = tensor.shape.numpy()
    if not shape or not tensor.size:
        yield tensor.numpy()
        return
    step = max(1, _CHUNK_BYTES * shape[0] // tensor.nbytes)
    for start in range(0, shape[0], step):
        yield read_rows(tensor, start, step)


def spill(chunks: Iterable[Any], dtype: ir.DataType, shape: Iterable[int]) -> FileTensor:
    """Write buffers to a scratch file that is deleted with the tensor."""
    path = scratch().new_file()
    tensor = FileTensor(path, 0, dtype, shape)
    weakref.finalize(tensor, path.unlink, missing_ok=True)
    scratch().sweep_before(tensor.nbytes)
    write_scratch(path, chunks)
    return tensor


def stored(array: Array) -> ir.TensorProtocol:
    """An array as a tensor: on disk if it is large."""
    array = np.asarray(array, order="C")
    if array.nbytes < LARGE_BYTES or array.dtype.kind not in "biuf":
        return ir.Tensor(array)
    return spill([array.data], ir.DataType.from_numpy(array.dtype), array.shape)


def converted(tensor: ir.TensorProtocol, dtype: ir.DataType) -> ir.TensorProtocol:
    """A tensor cast to another type, a slice at a time."""
    if tensor.nbytes < LARGE_BYTES:
        return ir.Tensor(tensor.numpy().astype(dtype.numpy()))
    chunks = (chunk.astype(dtype.numpy(), order="C").tobytes() for chunk in row_chunks(tensor))
    return spill(chunks, dtype, tensor.shape.numpy())
