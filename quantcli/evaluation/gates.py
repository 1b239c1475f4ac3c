"""Hold measurements against the limits that the user set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from quantcli.config.gates import GateSettings
from quantcli.errors import InputError
from quantcli.graph.signature import returns_cache
from quantcli.report_types import Gate, Quality, Size, Speed, TaskInfo, TaskPart, Verdict

_NO_DATA = "Give --data or --eval-data, so that the models can be run."
_NEEDING_NO_DATA = ("min-speedup", "max-size")
_BY_METRIC = "Use --metric with --min-metric."
_BY_SCORE = "Use --min-score, or --metric with --min-metric."


@dataclass(frozen=True)
class Measured:
    verdict: Verdict = "unverified"
    task: TaskInfo | None = None
    quality: Quality | None = None
    speed: Speed | None = None
    size: Size | None = None
    unjudged: Sequence[str] = ()  # outputs that not even the task could judge
    prompt_speed: Speed | None = None  # of generation, where `speed` is that of a step
    by_task_alone: Sequence[str] = ()  # outputs that have a score, and no SQNR
    never_ran: Sequence[str] = ()  # graphs of a folder that the data did not reach


@dataclass(frozen=True)
class _Reading:
    """What was measured for one gate."""

    name: str
    limit: float | None
    value: float | None
    mend: str  # if there is no value
    unseen: Sequence[str] = ()  # outputs that the value leaves out
    detail: str | None = None


def check_gates(config: GateSettings, measured: Measured) -> list[Gate]:
    """One entry for each gate that is set. A gate never passes for want of a measurement."""
    gates = [_strict(measured)] if config.strict else []
    for reading in _readings(config, measured):
        if reading.limit is None:
            continue
        if reading.value is None:
            mend = reading.mend if measured.quality else _NO_DATA
            raise InputError(f"--{reading.name}: cannot be measured. {mend}")
        if reading.name.startswith("max"):
            within = reading.value <= reading.limit
        else:
            within = reading.value >= reading.limit
        passed = bool(within and not reading.unseen)
        gate = Gate(name=reading.name, limit=reading.limit, value=reading.value, passed=passed)
        if reading.unseen:
            gate["detail"] = (
                f"the output {reading.unseen[0]!r} could not be compared. {reading.mend}"
            )
        elif reading.detail:
            gate["detail"] = reading.detail
        if reading.name == "min-score" and gate["passed"] and (part := _broken_part(measured)):
            gate["passed"] = False
            gate["detail"] = f"a part of the output {part['output']!r} is broken"
        if measured.never_ran and reading.name not in _NEEDING_NO_DATA:
            gate["passed"] = False
            gate["detail"] = f"the data holds no run of {measured.never_ran[0]}"
        gates.append(gate)
    return gates


def _strict(measured: Measured) -> Gate:
    task = measured.task
    return Gate(
        name="strict",
        limit=task["good"] if task else 100,
        value=task["score"] if task else None,
        passed=measured.verdict == "good",
        detail=f"the verdict is {measured.verdict}",
    )


def _broken_part(measured: Measured) -> TaskPart | None:
    """The user's limit replaces that of the task's own score, and says nothing of the others."""
    task = measured.task
    if task is None or "decided_by" not in task or measured.verdict != "broken":
        return None
    return task["parts"][task["decided_by"]]


def _readings(config: GateSettings, measured: Measured) -> Iterator[_Reading]:
    task = measured.task
    quality = measured.quality
    score = task["score"] if task else None
    score_mend = _BY_METRIC
    if task and score is None:
        score_mend = f"The task has no score: {task['caveats'][0]}. {_BY_METRIC}"
    yield _Reading("min-score", config.min_score, score, score_mend, measured.unjudged)

    not_compared = [*quality["not_compared"], *measured.by_task_alone] if quality else []
    unseen = [name for name in not_compared if not returns_cache(name)]
    sqnr = quality["sqnr"] if quality else None
    sqnr_mend = _BY_SCORE
    if sqnr is None:
        sqnr_mend = f"No output could be compared value by value. {_BY_SCORE}"
    yield _Reading("min-sqnr", config.min_sqnr, sqnr, sqnr_mend, unseen)

    if quality and quality["agreement"] is not None:
        yield _Reading(
            "min-agreement", config.min_agreement, quality["agreement"], _BY_SCORE, unseen
        )
    else:
        mend = f"Top-1 agreement means nothing here. {score_mend}"
        detail = f"top-1 means nothing here, so this is {task['measure']}" if task else None
        yield _Reading(
            "min-agreement", config.min_agreement, score, mend, measured.unjudged, detail
        )

    metric = quality.get("metric") if quality else None
    yield _Reading("min-metric", config.min_metric, metric, "Give --metric FILE.py:FUNCTION.")
    speedup = measured.speed["speedup"] if measured.speed else None
    yield _Reading("min-speedup", config.min_speedup, speedup, _NO_DATA)
    megabytes = measured.size["bytes"] / 1e6 if measured.size else None
    yield _Reading("max-size", config.max_size, megabytes, "No model was made.")
