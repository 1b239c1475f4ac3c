"""Time a subject against the float one, and say where the gain came from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array, Batch
from quantcli.evaluation.latency import OwnFeeds, measure_speed, speedups, time_runs
from quantcli.pipeline.subjects.subject import GraphRun, OpenSession, Subject
from quantcli.report_types import Speed
from quantcli.runtimes import Session
from quantcli.runtimes.ort.blockwise import BlockwiseSession
from quantcli.runtimes.target_runtime import TargetRuntime

_CLEAR_GAIN = 1.05
_CLEANUP_WARMUP = 1
_CLEANUP_PAIRS = 3
_CLEANUP_SECONDS = 0.3
_SLOWEST_OPERATORS = 3
_FEWEST_RUNS_ALONE = 3
_MOST_RUNS_ALONE = 200
_SECONDS_ALONE = 1.0


class Timing(NamedTuple):
    speed: Speed  # of a decoder, that of a step
    prompt: Speed | None  # of a decoder, up to its first token
    reference: GraphRun  # the last of what `speed` measured, in the float model
    other: GraphRun  # and in the other


def time_subjects(
    reference: Subject,
    open_reference: OpenSession,
    other: Subject,
    open_other: OpenSession,
    samples: Sequence[Batch],
) -> Timing:
    if reference.is_large:  # every timed batch's outputs would be in memory together
        samples = samples[:1]
    ours = reference.runs_to_check(samples, open_reference)
    theirs = other.runs_to_check(samples, open_other)
    count = min(len(ours), len(theirs))

    def speed_of(runs: slice) -> Speed:
        keys = ours[runs][0].feeds
        after = _InTurn(theirs[runs], open_other, keys)
        if any(isinstance(open_reference(run.source), BlockwiseSession) for run in ours[runs]):
            times = [_milliseconds(open_reference(run.source), run.feeds[0]) for run in ours[runs]]
            return _estimated_speed(sum(times), after, keys[0])
        return measure_speed(_InTurn(ours[runs], open_reference, keys), after, keys)

    last = count - 1
    if ours[last].phase != "step":
        return Timing(speed_of(slice(count)), None, ours[last], theirs[last])
    prompt = speed_of(slice(last))
    return Timing(speed_of(slice(last, count)), prompt, ours[last], theirs[last])


def explain_speed(
    timing: Timing,
    open_reference: OpenSession,
    prepared: ir.Model,
    runtime: TargetRuntime,
    *,
    on_integers: bool,
) -> None:
    """Add the part of the gain that cleaning the graph gave, or else where the time goes."""
    speed = timing.speed
    source, feeds, _ = timing.reference
    if speed["speedup"] < _CLEAR_GAIN:
        other = timing.other
        times = runtime.operator_times(other.source.model, source.path, other.feeds[:1])
        speed["operators"] = {entry["op"]: entry["share"] for entry in times[:_SLOWEST_OPERATORS]}
    elif not on_integers:
        speed["cleanup"] = speed["speedup"]
    else:
        sessions = [open_reference(source), runtime.reference(source.path).open(prepared)]
        limits = _CLEANUP_PAIRS, speed["runs"], _CLEANUP_SECONDS
        speed["cleanup"] = speedups(time_runs(sessions, feeds, _CLEANUP_WARMUP, *limits))[1]


def _estimated_speed(reference_ms: float, other: Session, batch: Batch) -> Speed:
    """An estimate gets no interval."""
    times = _time_alone(other, batch)
    ms = float(np.median(times))
    return Speed(
        speedup=reference_ms / ms, reference_ms=reference_ms, ms=ms, runs=len(times), estimated=True
    )


def _milliseconds(session: Session, batch: Batch) -> float:
    if isinstance(session, BlockwiseSession):
        return session.estimated_ms([batch])[0]
    return float(np.median(_time_alone(session, batch)))


def _time_alone(session: Session, batch: Batch) -> Array:
    times = time_runs(
        [session],
        [batch],
        warmup=1,
        min_runs=_FEWEST_RUNS_ALONE,
        max_runs=_MOST_RUNS_ALONE,
        seconds=_SECONDS_ALONE,
    )
    return times[:, 0]


class _InTurn:
    """A session that runs several graphs, each on its own feed for the same sample."""

    def __init__(
        self, runs: Sequence[GraphRun], open_session: OpenSession, keys: Sequence[Batch]
    ) -> None:
        self._sessions = [OwnFeeds(open_session(run.source), keys, run.feeds) for run in runs]

    def run(self, feed: Batch) -> dict[str, Array]:
        for session in self._sessions:
            outputs = session.run(feed)
        return outputs
