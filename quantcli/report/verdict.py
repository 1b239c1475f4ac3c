"""The verdict in words: what was found, how sure it is, and what would settle it."""

from typing import NamedTuple

from quantcli.report import text
from quantcli.report_types import Report, TaskInfo, TaskPart


class Finding(NamedTuple):
    claim: str  # "Good: 99.5% same top-1"
    evidence: str  # "97.2% to 99.99% on 200 samples"
    caveats: list[str]

    @property
    def sentence(self) -> str:
        opening = f"{self.claim} ({self.evidence})" if self.evidence else self.claim
        return "; ".join([opening, *self.caveats])


def finding(report: Report) -> Finding:
    task = report["task"]
    word = report["verdict"].capitalize()
    if "sure" in task:
        word += f", but {task['sure']}"
    scored = deciding(task)
    if scored["score"] is None:
        cause, *others = task["caveats"] or ["nothing could be measured"]
        return Finding(f"{word}: {cause}", evidence="", caveats=others)
    samples = text.counted(task["samples"] or 0, "sample")
    evidence = f"{text.interval(scored['low'], scored['high'])} on {samples}"
    caveats = list(task["caveats"])
    if report["verdict"] == "degraded" and scored["score"] < scored["good"]:
        caveats.insert(0, f"a good one scores {scored['good']:g}%")
    return Finding(f"{word}: {_deciding_score(task)}", evidence, caveats)


def deciding(task: TaskInfo) -> TaskInfo | TaskPart:
    """Whichever gave the verdict: the main answer, or a part that is worse."""
    return task["parts"][task["decided_by"]] if "decided_by" in task else task


def warning(report: Report) -> str | None:
    """A script that prints no summary still hears of anything but a good verdict."""
    task = report["task"]
    caveats = "; ".join(task["caveats"])
    match report["verdict"]:
        case "broken":
            score = _deciding_score(task)
            return f"The outputs are far from the float model's: {score}. Do not use this model."
        case "degraded":
            why = caveats or f"a good one scores {deciding(task)['good']:g}%"
            return f"The model is degraded: {_deciding_score(task)}; {why}."
        case "unverified":
            return f"The model is unverified: {caveats or _deciding_score(task)}."
    return None


def more_samples(report: Report) -> str | None:
    task = report["task"]
    needed = task.get("samples_needed", 0)
    more = needed - (task["samples"] or 0)
    scored = deciding(task)
    surely_not_good = scored["high"] is not None and scored["high"] < scored["good"]
    # Another part may be unsettled, but that would not change such a verdict.
    if more <= 0 or (surely_not_good and report["verdict"] != "unverified"):
        return None
    aim = "To settle" if report["verdict"] == "unverified" else "To be sure of"
    flag = "--eval-data" if report["command"] == "quantize" else "--data"
    return (
        f"{aim} the verdict, judge it on about {needed:,} samples, with {flag}: "
        f"{more:,} more than here."
    )


def _deciding_score(task: TaskInfo) -> str:
    scored = deciding(task)
    words = f"{text.score(scored['score'])} {scored['measure']}"
    if "decided_by" in task:
        words += f" in {text.part_name(task['parts'][task['decided_by']])}"
    return words
