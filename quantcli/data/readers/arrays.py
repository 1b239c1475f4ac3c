"""NumPy files: a batch a file, a sample a file, or stacks to split."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from quantcli.arrays import Array
from quantcli.data.conform import describe_ports, fits, listed, match_names
from quantcli.data.numpy_files import StoredArray, open_arrays, pickled
from quantcli.data.reading import RawBatch, RawBatches, Reading
from quantcli.data.stacking import find_stack, gather, whole
from quantcli.errors import InputError

_MOST_FILES_TO_COUNT = 1000


def read(paths: Sequence[Path], reading: Reading) -> RawBatches:
    if len(paths) == 1:
        with reading.skipping_bad():
            return read_alone(_open(paths[0], reading), str(paths[0]), reading)
        return RawBatches([], 0)
    paths = reading.sample(paths)
    if _are_samples(paths, reading):
        size = reading.batch_size(reading.ports[0], 1)
        batches = gather(_samples(paths, reading), size, reading.ports[0], reading)
        return RawBatches(batches, len(paths) if size == 1 else None)
    return RawBatches(_batches(paths, reading), _count(paths, reading))


def read_alone(arrays: Mapping[str, Any], origin: str, reading: Reading) -> RawBatches:
    """Arrays that are all the data there is, so that --limit picks among their rows."""
    stack = find_stack(arrays, origin, reading, alone=True)
    if stack is None:
        return RawBatches([RawBatch(_load(arrays), [origin])], 1)
    rows = reading.chosen(len(stack))
    if not stack.nested:
        reading.notes.append(
            f"{origin}: read as {len(stack):,} stacked samples, {stack.size} a batch."
        )
    return RawBatches(stack.split(rows, reading), stack.count(len(rows)))


def holds_every_input(paths: Sequence[Path], reading: Reading) -> bool:
    """By the first file that opens."""
    for path in paths:
        try:
            stored = open_arrays(path)
        except InputError:  # reported when the file's turn comes
            continue
        with suppress(InputError):
            return bool(match_names(stored, reading.ports, str(path)))
        return False
    return False


def _open(path: Path, reading: Reading) -> dict[str, StoredArray]:
    stored = open_arrays(path)
    if len(reading.ports) > 1 and list(stored) == ["arr_0"]:
        raise InputError(
            f"{path}: holds one unnamed array, but the model takes "
            f"{describe_ports(reading.ports)}. Save them together: np.savez(file, name=array, ...)."
        )
    arrays = match_names(stored, reading.ports, str(path))
    if any(array.dtype.hasobject for array in arrays.values()):
        raise pickled(path)
    if len(stored) > len(arrays):
        unused = listed(repr(name) for name in stored if name not in arrays)
        note = f"Arrays that no input of the model takes were ignored: {unused}."
        if note not in reading.notes:
            reading.notes.append(note)
    return arrays


def _load(arrays: Mapping[str, Any]) -> dict[str, Array]:
    return {name: whole(array) for name, array in arrays.items()}


def _lack_batch_axis(arrays: Mapping[str, StoredArray], reading: Reading) -> bool:
    return all(
        port.shape
        and not port.sequence
        and fits((port.shape[0] if isinstance(port.shape[0], int) else 1, *shape), port)
        for port, shape in ((port, arrays[port.name].shape) for port in reading.ports)
    )


def _are_samples(paths: Sequence[Path], reading: Reading) -> bool:
    """By the first file that opens."""
    for path in paths:
        with suppress(InputError):  # reported when the file's turn comes
            return _lack_batch_axis(_open(path, reading), reading)
    return False


def _samples(paths: Sequence[Path], reading: Reading) -> Iterator[tuple[dict[str, Array], str]]:
    for path in paths:
        with reading.skipping_bad():
            arrays = _open(path, reading)
            if not _lack_batch_axis(arrays, reading):
                shapes = listed(str(list(array.shape)) for array in arrays.values())
                raise InputError(
                    f"{path}: has the shape {shapes}, but the files before it are single samples "
                    f"for {describe_ports(reading.ports)}. Save every file the same way."
                )
            yield _load(arrays), str(path)


def _batches(paths: Sequence[Path], reading: Reading) -> Iterator[RawBatch]:
    for path in paths:
        with reading.skipping_bad():
            arrays = _open(path, reading)
            stack = find_stack(arrays, str(path), reading, alone=False)
            if stack is None:
                yield RawBatch(_load(arrays), [str(path)])
            else:
                yield from stack.split(range(len(stack)), reading)


def _count(paths: Sequence[Path], reading: Reading) -> int | None:
    """From the headers. Past the first files, only a batch a file is taken to go on as it began."""
    counts = []
    for path in paths[:_MOST_FILES_TO_COUNT]:
        try:
            stack = find_stack(_open(path, reading), str(path), reading, alone=False)
        except InputError:
            if not reading.config.skip_bad:
                raise  # now, rather than minutes into a run
            counts.append(0)
        else:
            counts.append(1 if stack is None else stack.count(len(stack)))
    if len(counts) == len(paths):
        return sum(counts)
    return len(paths) if set(counts) == {1} else None
