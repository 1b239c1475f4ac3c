"""Hold measurements against the limits that the user set."""

from collections.abc import Sequence
from dataclasses import dataclass

from quantcli.config.gates import GateSettings
from quantcli.errors import InputError
from quantcli.graph.signature import returns_cache
from quantcli.report_types import Gate, Quality, Size, Speed, TaskInfo, Verdict

_NO_DATA = "Give --data or --eval-data, so that the models can be run."


@dataclass(frozen=True)
class Measured:
    verdict: Verdict = "unverified"
    task: TaskInfo | None = None
    quality: Quality | None = None
    speed: Speed | None = None
    size: Size | None = None
    unjudged: Sequence[str] = ()  # outputs that not even the task could judge
    prompt_speed: Speed | None = None  # of generation, where `speed` is that of a step


def check_gates(config: GateSettings, measured: Measured) -> list[Gate]:
    """One entry for each gate that is set. A gate never passes for want of a measurement."""
    task, quality, speed, size = measured.task, measured.quality, measured.speed, measured.size
    score = task["score"] if task else None
    sqnr, agreement, metric = (
        (quality["sqnr"], quality["agreement"], quality.get("metric")) if quality else (None,) * 3
    )
    incomparable = [k for k in quality["not_compared"] if not returns_cache(k)] if quality else []
    gates: list[Gate] = []

    def add(
        name: str, limit: float | None, value: float | None, mend: str, blind: Sequence[str] = ()
    ) -> None:
        if limit is None:
            return
        if value is None:
            raise InputError(f"--{name}: cannot be measured. {mend if quality else _NO_DATA}")
        within = value <= limit if name.startswith("max") else value >= limit
        gates.append(Gate(name=name, limit=limit, value=value, passed=bool(within and not blind)))
        if blind:
            gates[-1]["detail"] = f"the output {blind[0]!r} could not be compared. {mend}"

    if config.strict:
        good, detail = task["good"] if task else 100, f"the verdict is {measured.verdict}"
        passed = measured.verdict == "good"
        gates.append(Gate(name="strict", limit=good, value=score, passed=passed, detail=detail))
    by_metric = "Use --metric with --min-metric."
    no_score = f"The task has no score: {task['caveats'][0]}. " if task and score is None else ""
    add("min-score", config.min_score, score, no_score + by_metric, measured.unjudged)
    by_value = "Use --min-score, or --metric with --min-metric."
    no_sqnr = "No output could be compared value by value. " * (sqnr is None)
    add("min-sqnr", config.min_sqnr, sqnr, no_sqnr + by_value, incomparable)
    if agreement is not None:
        add("min-agreement", config.min_agreement, agreement, by_value, incomparable)
    elif config.min_agreement is not None:
        mend = f"Top-1 agreement means nothing here. {no_score}{by_metric}"
        add("min-agreement", config.min_agreement, score, mend, measured.unjudged)
        if task:
            gates[-1].setdefault(
                "detail", f"top-1 means nothing here, so this is {task['measure']}"
            )
    add("min-metric", config.min_metric, metric, "Give --metric FILE.py:FUNCTION.")
    add("min-speedup", config.min_speedup, speed["speedup"] if speed else None, _NO_DATA)
    add("max-size", config.max_size, size["bytes"] / 1e6 if size else None, "No model was made.")
    return gates
