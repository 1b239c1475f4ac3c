"""Recognise state: an input whose values an earlier run gave as an output, or as a slice of one."""

from __future__ import annotations

from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

_MOST_WINDOWS_TRIED = 8


class Link(NamedTuple):
    """The input is `output[window].reshape(shape)`."""

    output: str
    window: list[tuple[int, int]] | None  # each axis's start and stop; None for the whole
    shape: tuple[int, ...]


def find_link(value: Any, outputs: dict[str, Any]) -> Link | None:
    """A whole output of the same shape if there is one, else a reshaped one, else a slice."""
    fitting = [
        (name, output)
        for name, output in outputs.items()
        if output.dtype == value.dtype and output.size >= value.size
    ]
    marker = _marker(value) if fitting else None
    if marker is None:
        return None
    # Of equal outputs, such as an RNN's last step and its state, exporters list the state later.
    fitting.reverse()
    fitting.sort(key=lambda item: item[1].shape != value.shape)
    for name, output in fitting:
        may_be_equal = output.size == value.size and output.flat[marker] == value.flat[marker]
        if may_be_equal and np.array_equal(output.ravel(), value.ravel()):
            return Link(name, None, value.shape)
    if value.min() == value.max():  # a large output holds any one number by chance
        return None
    for name, output in fitting:
        window = _find_window(value, marker, output) if output.size > value.size else None
        if window:
            return Link(name, window, value.shape)
    return None


def _marker(value: Any) -> int | None:
    """The flat index of a number to look for: the largest that is not whole.

    Zeros, masks and counters equal an output by chance, and rounding cannot make them drift.
    """
    telling = np.where(value != np.rint(value), np.abs(value), 0)
    return int(telling.argmax()) if telling.any() else None


def _find_window(value: Any, marker: int, output: Any) -> list[tuple[int, int]] | None:
    places = np.argwhere(output == value.flat[marker])
    if not len(places):
        return None
    # Indexing drops axes, so the value's may stand for any of the output's, in order.
    sizes = [size for size in value.shape if size != 1]
    for axes in combinations(range(output.ndim), len(sizes)):
        extent = np.ones(output.ndim, int)
        extent[list(axes)] = sizes
        starts = places - np.unravel_index(marker, tuple(extent))
        starts = starts[((starts >= 0) & (starts + extent <= output.shape)).all(axis=1)]
        for start in starts[::-1][:_MOST_WINDOWS_TRIED]:  # a cache mostly keeps its end
            window = [(int(first), int(first + extent[axis])) for axis, first in enumerate(start)]
            part = output[tuple(slice(*bounds) for bounds in window)]
            if np.array_equal(part.ravel(), value.ravel()):
                return window
    return None
