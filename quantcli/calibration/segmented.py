"""Tap a model a segment at a time, so that its activations are never all alive together."""

import math
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from quantcli.calibration.expose import inner_values
from quantcli.calibration.tap import Callback, Tap, pass_on
from quantcli.graph.edit import Editor, name_of
from quantcli.graph.segments import Segment, leading_to, split
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.options import any_shape, frugal, sizes_first

# Each segment is a session with its own threads, so a larger graph gets longer segments.
SEGMENTS = 16
_FEWEST_TENSORS = 8
# The share of the limit that a segment's exposed tensors may fill. The rest is for the nodes'
# working space, the tensors that cross a cut, and batches up to _GROWTH times a measured one.
_EXPOSED_SHARE = 0.5
_GROWTH = 1.2
_VALUE_BYTES = 4


class SegmentedTap:
    """Several threads may run it at once."""

    def __init__(
        self, segments: Sequence[Segment], names: Collection[str], runtime: OnnxRuntime
    ) -> None:
        self._segments = segments
        self._names = frozenset(names)
        self._runtime = runtime
        self._taps: dict[Segment, Tap | None] = {}
        self._opening = threading.Lock()

    def run(self, feed: Mapping[str, Any], callback: Callback) -> None:
        pass_on(feed, self._names, callback)
        alive = dict(feed)
        for segment in self._segments:
            with self._opening:
                if segment not in self._taps:
                    self._taps[segment] = self._open(segment, alive)
            if tap := self._taps[segment]:
                alive |= tap.run({name: alive[name] for name in segment.inputs}, callback)
            alive = segment.surviving(alive)

    def _open(self, segment: Segment, alive: Mapping[str, Any]) -> Tap | None:
        """None for a segment whose results nothing wants."""
        graph = segment.model.graph
        made = [name for node in graph for name in _made_by(node, self._names)]
        if not made and not graph.outputs:
            return None
        segment.type_inputs(alive)
        return Tap(segment.model, made, self._runtime)


def even_tap(model: ir.Model, names: Collection[str], runtime: OnnxRuntime) -> SegmentedTap:
    """Segments that expose about as many tensors. Cuts change rounding, so no data moves them."""
    names = frozenset(names)
    model = leading_to(model, names)
    counts = [len(_made_by(node, names)) for node in model.graph]
    segments = split(model, counts, max(_FEWEST_TENSORS, sum(counts) / SEGMENTS))
    return SegmentedTap(segments, names, runtime.for_segments_of(model))


def _made_by(node: ir.Node, names: Collection[str]) -> list[str]:
    return [*inner_values(node, names), *(name_of(v) for v in node.outputs if v.name in names)]


class LimitedTap:
    """Its segments fit in `limit` bytes, unless one layer exceeds that: no cut falls inside one."""

    def __init__(
        self, model: ir.Model, names: Collection[str], runtime: OnnxRuntime, limit: float
    ) -> None:
        self._model = model
        self._names = frozenset(names)
        self._runtime = runtime
        self._most = limit * _EXPOSED_SHARE
        self._measured: list[list[tuple[int, ...]]] = []  # the input shapes of some batches
        self._bytes = np.zeros(len(model.graph))  # the most that each node exposed in them
        self._tap = SegmentedTap([], names, runtime)
        self._one_batch = threading.Lock()

    def run(self, feed: Mapping[str, Any], callback: Callback) -> None:
        with self._one_batch:
            self._fit(feed)
            self._tap.run(feed, callback)

    def _fit(self, feed: Mapping[str, Any]) -> None:
        """Cut the graph again if this batch outgrows those that the cuts were made for."""
        values = (
            value if isinstance(value, list) else [value] for _, value in sorted(feed.items())
        )
        shapes = [array.shape for arrays in values for array in arrays]
        if not any(_within(shapes, measured) for measured in self._measured):
            self._measured.append(shapes)
            self._bytes = np.maximum(self._bytes, self._measure(feed))
            # A generous limit must not take more memory than none does.
            most = min(self._most, self._bytes.sum() / SEGMENTS)
            segments = split(self._model, self._bytes.tolist(), most)
            self._tap = SegmentedTap(segments, self._names, self._runtime.adjusted(frugal))

    def _measure(self, feed: Mapping[str, Any]) -> list[float]:
        """The bytes that each node exposes. Shapes are often known only once a batch runs."""
        model = self._model.clone()
        editor = Editor(model)
        nodes = list(model.graph)
        sizes = {}
        for value in (value for node in nodes for value in node.outputs):
            if value.name in self._names and isinstance(value.type, ir.TensorType | None):
                size = editor.make("Size", [value], "size")
                model.graph.append(size)
                model.graph.outputs.append(size.outputs[0])
                sizes[value] = name_of(size.outputs[0])
        found = self._runtime.adjusted(any_shape, frugal, sizes_first).open(model).run(feed)
        return [
            # How often a subgraph runs is unknown, so its node gets a segment to itself.
            self._most
            if inner_values(node, self._names)
            else _VALUE_BYTES * sum(int(found[sizes[v]]) for v in node.outputs if v in sizes)
            for node in nodes
        ]


def open_tap(
    model: ir.Model, names: Collection[str], runtime: OnnxRuntime, megabytes: float | None
) -> SegmentedTap | LimitedTap:
    if megabytes is None:
        return even_tap(model, names, runtime)
    return LimitedTap(model, names, runtime, megabytes * 1e6)


def _within(shapes: list[tuple[int, ...]], measured: list[tuple[int, ...]]) -> bool:
    """A shrunken axis makes up for nothing: attention grows with the square of the length."""
    if list(map(len, shapes)) != list(map(len, measured)):
        return False
    return all(
        math.prod(max(1, new / max(old, 1)) for new, old in zip(*pair, strict=True)) <= _GROWTH
        for pair in zip(shapes, measured, strict=True)
    )
