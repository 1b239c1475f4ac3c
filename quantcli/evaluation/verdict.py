"""From a task's score and its interval to one word."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from quantcli.evaluation.error import Comparison
from quantcli.evaluation.interval import ErrorRate
from quantcli.evaluation.tasks.task import Task
from quantcli.evaluation.tasks.tensor import Tensor
from quantcli.report_types import TaskInfo, Verdict

_MOST_TIMES_MORE = 100


def decide(task: Task, rate: ErrorRate) -> Verdict:
    """By the score, unless the samples are too few to tell."""
    if rate.high >= task.good:
        one_sample_decides = task.counted and rate.score < task.good <= rate.as_score(
            rate.value - rate.step
        )
        if rate.low < task.broken or one_sample_decides:
            return "unverified"
    return (
        "good" if rate.score >= task.good else "degraded" if rate.score >= task.broken else "broken"
    )


def samples_needed(task: Task, rate: ErrorRate) -> int | None:
    """How many would put the interval on one side of good; None if these do, or none would."""
    for times in np.geomspace(1, _MOST_TIMES_MORE, 41):
        more = rate.with_samples(math.ceil(times * rate.samples))
        if more.low >= task.good or more.high < task.good:
            return None if times == 1 else int(float(f"{more.samples:.2g}"))
    return None


def unmeasured(task: Task, why: str) -> tuple[Verdict, TaskInfo]:
    return "unverified", TaskInfo(
        name=task.name, measure=task.measure, score=None, low=None, high=None, samples=None,
        basis=task.basis, good=task.good, broken=task.broken, details={}, caveats=[why],
    )  # fmt: skip


def judged(comparison: Comparison, doubts: Sequence[str] = ()) -> tuple[Verdict, TaskInfo]:
    """`doubts` about the data keep a model from good, but not from a worse verdict."""
    task, rate = comparison.task, comparison.error_rate()
    unjudged = [
        f"the output {name!r} could not be compared" for name in comparison.unjudged_outputs()
    ]
    if rate is None:
        return unmeasured(
            task, next(iter(unjudged), "the float model gave no answers on this data")
        )
    verdict, (_, info) = decide(task, rate), unmeasured(task, "")
    faults = list(objections(comparison))
    info["score"], info["low"], info["high"] = rate.score, rate.low, rate.high
    info["samples"], info["details"] = rate.samples, task.details(comparison.scored)
    info["caveats"] = ["too few samples to tell"] * (verdict == "unverified")
    info["caveats"] += [*faults, *unjudged, *doubts]
    if needed := samples_needed(task, rate):
        info["samples_needed"] = needed
    if faults and verdict != "broken":
        return "degraded", info
    return "unverified" if verdict == "good" and (unjudged or doubts) else verdict, info


def objections(comparison: Comparison) -> Iterator[str]:
    if comparison.scored and (objection := comparison.task.objection(comparison.scored)):
        yield objection
    for name, rate in (
        () if isinstance(comparison.task, Tensor) else comparison.other_outputs().items()
    ):
        if rate.score < Tensor.broken:
            yield f"the output {name!r} keeps only {rate.score:.0f}% of its signal"
