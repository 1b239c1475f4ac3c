"""Time models in turns, so that whatever else the machine does slows them all alike."""

import itertools
import math
import time
from collections.abc import Sequence

import numpy as np

from quantcli.arrays import Array, Batch
from quantcli.progress import Progress, silent
from quantcli.report_types import Speed
from quantcli.runtimes import Session

_SECONDS = 1.0
_MIN_PAIRS = 9  # of nine runs, the second and the eighth bound a 95% interval
_MAX_PAIRS = 200


class OwnFeeds:
    """A session that is timed on its own form of each of `batches`, such as with its own cache."""

    def __init__(self, session: Session, batches: Sequence[Batch], own: Sequence[Batch]) -> None:
        self._session = session
        self._own = dict(zip(map(id, batches), own, strict=True))

    def run(self, feed: Batch) -> dict[str, Array]:
        return self._session.run(self._own[id(feed)])


def measure_speed(reference: Session, candidate: Session, batches: Sequence[Batch]) -> Speed:
    """A brief measurement: about a second, unless nine runs of each take longer."""
    times = time_runs(
        [reference, candidate],
        batches,
        warmup=1,
        min_runs=_MIN_PAIRS,
        max_runs=_MAX_PAIRS,
        seconds=_SECONDS,
    )
    speedup = speedups(times)[1]
    low, high = median_interval(times[:, 0] / times[:, 1])
    reference_ms = float(np.median(times[:, 0]))
    # The candidate's own median may come from a batch of another size, or from a busier moment,
    # and would then contradict the speedup.
    ms = reference_ms / speedup
    return Speed(
        speedup=speedup, reference_ms=reference_ms, ms=ms, runs=len(times), low=low, high=high
    )


def median_interval(values: Array) -> tuple[float, float]:
    """At 95%, by the sign test, which assumes nothing of how the values are distributed."""
    count = len(values)
    ordered = np.sort(values)
    tails = itertools.accumulate(math.comb(count, k) / 2**count for k in range(count))
    outside = max(0, sum(tail <= 0.025 for tail in tails) - 1)
    return float(ordered[outside]), float(ordered[-1 - outside])


def time_runs(
    sessions: Sequence[Session],
    batches: Sequence[Batch],
    warmup: int,
    min_runs: int,
    max_runs: int,
    seconds: float,
    progress: Progress = silent,
) -> Array:
    """Milliseconds as [run, session]. Run r takes batch r, modulo their number."""
    for run in progress(range(warmup), "Warming up", warmup):
        _time_once(sessions, batches, run)
    times: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    for run in progress(range(max_runs), "Timing", max_runs if min_runs == max_runs else None):
        times.append(_time_once(sessions, batches, run))
        if min_runs <= len(times) < max_runs and time.perf_counter() >= deadline:
            break
    return np.array(times)


def speedups(times: Array) -> list[float]:
    """Each session against the first, from runs that share a batch and a moment."""
    return np.median(times[:, :1] / times, axis=0).tolist()


def spread(times: Array, batches: int) -> float:
    """One session's interquartile range over its median, less what its batches' sizes explain."""
    repeats = [times[first::batches] for first in range(min(batches, len(times)))]
    relative = [group / np.median(group) for group in repeats if len(group) > 1]
    low, high = np.percentile(np.concatenate(relative or [times / np.median(times)]), [25, 75])
    return float(high - low)


def _time_once(sessions: Sequence[Session], batches: Sequence[Batch], run: int) -> list[float]:
    batch = batches[run % len(batches)]
    times = [0.0] * len(sessions)
    # Whoever goes first pays for fetching the batch into the cache, so they take turns at that too.
    for turn in range(len(sessions)):
        index = (run + turn) % len(sessions)
        start = time.perf_counter_ns()
        sessions[index].run(batch)
        times[index] = max(time.perf_counter_ns() - start, 1) / 1e6
    return times
