"""Tap a model a segment at a time, so that its activations are never all alive together."""

import functools
import threading
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import onnx_ir as ir
import onnxruntime as ort

from quantcli.calibration.expose import inner_values
from quantcli.calibration.tap import Adjust, Callback, Runtime, Tap, pass_on
from quantcli.graph.edit import name_of
from quantcli.graph.segments import Segment, split

# Each segment is a session with its own threads, so a larger graph gets longer segments.
SEGMENTS, _FEWEST_TENSORS = 16, 8


class SegmentedTap:
    """Several threads may run it at once. `changes` apply to each segment's session."""

    def __init__(
        self,
        segments: Sequence[Segment],
        names: Collection[str],
        runtime: Runtime,
        *changes: Adjust,
    ) -> None:
        self._segments, self._names = segments, frozenset(names)
        self._runtime, self._changes = runtime, changes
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
        return Tap(segment.model, made, self._runtime, *self._changes)


def even_tap(model: ir.Model, names: Collection[str], runtime: Runtime) -> SegmentedTap:
    """Segments that expose about as many tensors. Cuts change rounding, so no data moves them."""
    names = frozenset(names)
    counts = [len(_made_by(node, names)) for node in model.graph]
    segments = split(model, counts, max(_FEWEST_TENSORS, sum(counts) / SEGMENTS))
    return SegmentedTap(segments, names, runtime, _share_arena)


def _share_arena(options: ort.SessionOptions) -> None:
    """With an arena each, the segments together would keep as much as the whole graph."""
    _register_arena()
    options.add_session_config_entry("session.use_env_allocators", "1")


@functools.cache
def _register_arena() -> None:
    """Only the sessions that ask for it use it."""
    kind, place = ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, ort.OrtMemType.DEFAULT
    with suppress(RuntimeError):  # the program around us has registered one, which will do
        ort.create_and_register_allocator(
            ort.OrtMemoryInfo("Cpu", kind, 0, place), ort.OrtArenaCfg({})
        )


def _made_by(node: ir.Node, names: Collection[str]) -> list[str]:
    return [*inner_values(node, names), *(name_of(v) for v in node.outputs if v.name in names)]
