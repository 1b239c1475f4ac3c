"""Play a recording's sequences through a model that runs on its own state."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from quantcli.arrays import Array, Batch
from quantcli.data.recordings import SEQUENCES, STREAM_INDEX
from quantcli.errors import InputError, first_line

_FORMAT = 1

Outputs = Mapping[str, Any]


class _Link(NamedTuple):
    """An input is `outputs[output][window].reshape(shape)`, of the frame before."""

    output: str
    window: tuple[slice, ...]
    shape: tuple[int, ...]


@dataclass(frozen=True)
class RecordedSequence:
    path: Path
    frames: int

    def inputs(self) -> Iterator[dict[str, Array]]:
        """Each frame's recorded arrays: all of the first's, and of the others' all but state."""
        return (arrays for arrays, _ in self._read())

    def play(self, run: Callable[[Batch], Outputs]) -> Iterator[tuple[dict[str, Array], Outputs]]:
        """Each frame's feed and outputs. After the first, its state is what `run` last gave."""
        outputs: Outputs = {}
        for feed, links in self._read():
            for name, link in links.items():
                feed[name] = self._state(name, link, outputs)
            outputs = run(feed)
            yield feed, outputs

    def _read(self) -> Iterator[tuple[dict[str, Array], dict[str, _Link]]]:
        with _reporting_damage(self.path), self.path.open("rb") as file:
            size = self.path.stat().st_size
            for _ in range(self.frames):
                yield _read_frame(file, size)

    def _state(self, name: str, link: _Link, outputs: Outputs) -> Array:
        try:
            return np.asarray(outputs[link.output][link.window]).reshape(link.shape)
        except (LookupError, ValueError, TypeError) as error:
            raise InputError(
                f"{self.path}: feeds the output {link.output!r} to the input {name!r}, and this "
                "model gives no such output of that shape. Record a program that runs this model."
            ) from error


@dataclass(frozen=True)
class Stream:
    feedback: Mapping[str, str]  # each input that is state, and the output that feeds it
    sequences: Sequence[RecordedSequence]


def recorded_stream(folder: Path) -> Stream | None:
    """Of one model's folder in a recording. None if the model showed no state."""
    path = folder / SEQUENCES / STREAM_INDEX
    if not path.exists():
        return None
    with _reporting_damage(path):
        index = json.loads(path.read_bytes())
        if index["format"] != _FORMAT:
            raise ValueError(f"its format is {index['format']}, which a later quantcli writes")
        sequences = [
            RecordedSequence(path.with_name(f"{number:04}.frames"), int(frames))
            for number, frames in enumerate(index["frames"])
        ]
        feedback = {name: str(output) for name, output in index["feedback"].items()}
    return Stream(feedback, sequences) if sequences else None


def _read_frame(file: BinaryIO, size: int) -> tuple[dict[str, Array], dict[str, _Link]]:
    header = json.loads(file.readline())
    arrays = {}
    for name, (dtype, shape) in header["arrays"].items():
        length = math.prod(map(int, shape)) * np.dtype(dtype).itemsize
        if not 0 <= length <= size - file.tell():
            raise ValueError("it is cut short")
        arrays[name] = np.frombuffer(file.read(length), dtype).reshape(shape).copy()
    links = {
        name: _Link(output, tuple(slice(*bounds) for bounds in window or ()), tuple(shape))
        for name, (output, window, shape) in header["state"].items()
    }
    return arrays, links


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(
            f"{path}: cannot be read as a recorded sequence ({first_line(error)}). Record the "
            "program again."
        ) from error
