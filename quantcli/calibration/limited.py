"""Cut a model into segments whose activations fit in a given amount of memory."""

import math
import threading
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from quantcli.calibration.expose import inner_values
from quantcli.calibration.segmented import SEGMENTS, SegmentedTap, even_tap
from quantcli.calibration.tap import Callback, Runtime
from quantcli.graph.edit import Editor, name_of
from quantcli.graph.segments import split
from quantcli.graph.session import unoptimized

# The share of the limit that a segment's exposed tensors may fill. The rest is for the nodes'
# working space, the tensors that cross a cut, and batches up to _GROWTH times a measured one.
_EXPOSED_SHARE, _GROWTH = 0.5, 1.2
_VALUE_BYTES = 4


class LimitedTap:
    """`limit` is in bytes. No cut falls inside a layer, so one layer may still exceed it."""

    def __init__(
        self, model: ir.Model, names: Collection[str], runtime: Runtime, limit: float
    ) -> None:
        self._model, self._names, self._runtime = model, frozenset(names), runtime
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
            self._tap = SegmentedTap(segments, self._names, self._runtime, _frugal)

    def _measure(self, feed: Mapping[str, Any]) -> list[float]:
        """The bytes that each node exposes. Shapes are often known only once a batch runs."""
        model = self._model.clone()
        editor, nodes, sizes = Editor(model), list(model.graph), {}
        for value in (value for node in nodes for value in node.outputs):
            if value.name in self._names and isinstance(value.type, ir.TensorType | None):
                size = editor.make("Size", [value], "size")
                model.graph.append(size)
                model.graph.outputs.append(size.outputs[0])
                sizes[value] = name_of(size.outputs[0])
        found = self._runtime.open(model, _frugal, _sizes_first).run(feed)
        return [
            # How often a subgraph runs is unknown, so its node gets a segment to itself.
            self._most
            if inner_values(node, self._names)
            else _VALUE_BYTES * sum(int(found[sizes[v]]) for v in node.outputs if v in sizes)
            for node in nodes
        ]


def open_tap(
    model: ir.Model, names: Collection[str], runtime: Runtime, megabytes: float | None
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


def _frugal(options: ort.SessionOptions) -> None:
    options.enable_cpu_mem_arena = False  # an arena grows in doublings, and never shrinks
    unoptimized(options)  # with no fusions for a cut to break, no value depends on the cuts


def _sizes_first(options: ort.SessionOptions) -> None:
    """In the default order a Size may run last, and keep its tensor alive until then."""
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
