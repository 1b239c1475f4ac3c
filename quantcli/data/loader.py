"""Batches from Python: an iterable that the caller holds, or a --loader function."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from itertools import islice
from typing import Any

from quantcli.data.reading import RawBatch, RawBatches, Reading
from quantcli.data.sources import expand, named_paths
from quantcli.data.user_code import failure, function_file, importing_neighbours, load_function
from quantcli.errors import InputError


def read_iterable(
    batches: Iterable[Any], total: int | None, name: str, reading: Reading
) -> RawBatches:
    """--limit takes a seeded sample where the length is known, and else the first batches."""
    numbered: Iterable[tuple[int, Any]] = enumerate(batches)
    if total is None or reading.config.limit is None:
        numbered = islice(numbered, reading.config.limit)
    else:
        chosen = set(reading.chosen(total))
        numbered = (pair for pair in numbered if pair[0] in chosen)
        total = len(chosen)
    return RawBatches(
        (RawBatch(batch, [f"{name} {index + 1}"]) for index, batch in numbered), total
    )


def read_loader(spec: str, sources: Sequence[str], reading: Reading) -> RawBatches:
    function = load_function(spec, "--loader")
    paths = [path for source in sources for path in named_paths(source)]
    reading.files.append(function_file(spec))
    reading.sample_files += [file for path in paths for file in expand(str(path))]
    parameters = list(inspect.signature(function).parameters.values())
    if paths and not parameters:
        raise InputError(
            f"{spec}: takes no argument, so it cannot be told to read {sources[0]}. Give it one, "
            "for the list of paths, or leave the data out."
        )
    needs_paths = bool(parameters) and parameters[0].default is inspect.Parameter.empty
    try:
        batches = function(paths) if paths or needs_paths else function()
    except (Exception, SystemExit) as error:
        raise failure(error, spec, "--loader") from error
    if isinstance(batches, Mapping):
        batches = [batches]
    if not isinstance(batches, Iterable):
        raise InputError(
            f"{spec}: returned {type(batches).__name__}. It must yield batches, each a "
            "dictionary of input names and arrays."
        )
    return read_iterable(_guarded(batches, spec), length(batches), f"{spec}, batch", reading)


def length(batches: object) -> int | None:
    try:
        return len(batches) if isinstance(batches, Sized) else None
    except TypeError:  # a DataLoader over a stream has __len__, and raises
        return None


def _guarded(batches: Iterable[Any], spec: str) -> Iterator[Any]:
    try:
        with importing_neighbours(spec):
            rest = iter(batches)
        while True:
            with importing_neighbours(spec):
                following = list(islice(rest, 1))
            if not following:
                return
            yield following[0]
    except (Exception, SystemExit) as error:
        raise failure(error, spec, "--loader") from error
