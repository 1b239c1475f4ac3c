"""From the scores of a model's parts to one word: that of the worst, if the evidence allows it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from quantcli.evaluation.parts import Claim, PartScore, samples_needed
from quantcli.evaluation.scorers import Scorer
from quantcli.evaluation.scores import Scores
from quantcli.evaluation.tasks.task import Task
from quantcli.report_types import Certainty, TaskInfo, TaskPart, Verdict

_WORST_FIRST: list[Verdict] = ["broken", "degraded", "unverified", "good"]


@dataclass(frozen=True)
class Estimate:
    """The task's score, from samples that shaped the model and so tend to flatter it."""

    score: float
    samples: int


@dataclass(frozen=True)
class Doubts:
    """What the scores rest on, or lack."""

    about_data: Sequence[str] = ()  # they keep a model from good, but not from a worse verdict
    not_compared: Mapping[str, str] = field(default_factory=dict)  # outputs, and why
    left_out: Mapping[str, int] = field(default_factory=dict)  # samples, by the reason
    from_search: Estimate | None = None  # it too can only keep a model from good


@dataclass(frozen=True)
class Ruling:
    verdict: Verdict
    task: TaskInfo
    decider: Scorer | None = None  # that of the worst part
    unjudged: Sequence[str] = ()  # outputs that nothing could judge


def unmeasured(task: Task, why: str) -> tuple[Verdict, TaskInfo]:
    info = _blank(task)
    info["caveats"].append(why)
    return "unverified", info


def judged(scores: Scores, doubts: Doubts) -> Ruling:
    task = scores.criteria.task
    info = _blank(task)
    if doubts.left_out:
        info["left_out"] = dict(doubts.left_out)
    if not scores.samples:
        info["samples"] = 0
        info["caveats"].append("the float model gave no finite answers on this data")
        return Ruling("unverified", info)
    scorers, parts = zip(*scores.parts(), strict=True)
    too_few = scores.samples < task.least_samples
    verdicts = [_verdict(part, too_few=too_few, doubted=bool(doubts.about_data)) for part in parts]
    objection = _objection(parts[0], scores.samples, doubts.from_search)
    if objection and verdicts[0] == "good":
        verdicts[0] = "unverified"
        info["caveats"].append(objection)
    worst = min(range(len(parts)), key=lambda k: _WORST_FIRST.index(verdicts[k]))
    claimed = {claim.output for part in parts for claim in part.claims}
    scored = {claim.output for part in parts if part.rate for claim in part.claims}
    unjudged = [name for name in doubts.not_compared if name in claimed - scored]

    info["samples"] = scores.samples
    if rate := parts[0].rate:
        info["measure"] = parts[0].measure.words
        info["score"] = rate.score
        info["low"] = rate.low
        info["high"] = rate.high
    if scores.main and scores.main.scored:
        info["details"] = task.details(scores.main.scored)
    info["parts"] = []
    for number, (part, verdict) in enumerate(zip(parts, verdicts, strict=True)):
        if number == worst > 0:
            info["decided_by"] = len(info["parts"])
        info["parts"] += _entries(part, verdict)
    info["caveats"] += _gaps(scores, parts, unjudged, verdicts[worst])
    info["caveats"] += [*_readings(scores, scorers), *doubts.about_data]
    if needed := _samples_needed(scores, parts):
        info["samples_needed"] = needed
    if (
        verdicts[worst] == "unverified"
        and not doubts.about_data
        and (sure := _sure(parts, too_few))
    ):
        info["sure"] = sure
    return Ruling(verdicts[worst], info, scorers[worst], unjudged)


def _blank(task: Task) -> TaskInfo:
    return TaskInfo(
        name=task.name,
        measure=task.measure,
        score=None,
        low=None,
        high=None,
        samples=None,
        basis=task.basis,
        good=task.good,
        broken=task.broken,
        details={},
        caveats=[],
    )


def _verdict(part: PartScore, *, too_few: bool, doubted: bool) -> Verdict:
    """Ruin shows on few samples, and on any data. Nothing else does on too few."""
    verdict = part.verdict
    if (too_few and verdict != "broken") or (doubted and verdict == "good"):
        return "unverified"
    return verdict


def _objection(part: PartScore, samples: int, estimate: Estimate | None) -> str | None:
    """A few lucky samples must not outweigh what the search saw on many."""
    if estimate is None or part.rate is None or part.rate.low >= part.measure.good:
        return None
    total = part.rate.score * samples + estimate.score * estimate.samples
    if total / (samples + estimate.samples) >= part.measure.good:
        return None
    score = math.floor(10 * estimate.score) / 10  # rounded up, it might read as good
    return (
        f"{estimate.samples} calibration samples point to {score:g}%, "
        f"and a good one scores {part.measure.good:g}%"
    )


def _entries(part: PartScore, verdict: Verdict) -> list[TaskPart]:
    """One for each output that the part reads."""
    by_output: dict[str, list[Claim]] = {}
    for claim in part.claims:
        by_output.setdefault(claim.output, []).append(claim)
    entries = []
    for output, claims in by_output.items():
        channels = sorted(channel for claim in claims for channel in claim.channels or ())
        entry = TaskPart(
            output=output,
            channels=channels if all(claim.channels for claim in claims) else None,
            measure=part.measure.words,
            score=part.rate.score if part.rate else None,
            low=part.rate.low if part.rate else None,
            high=part.rate.high if part.rate else None,
            verdict=verdict,
            good=part.measure.good,
            broken=part.measure.broken,
        )
        entries.append(entry)
    return entries


def _gaps(
    scores: Scores, parts: Sequence[PartScore], unjudged: Sequence[str], verdict: Verdict
) -> list[str]:
    """What the evidence lacks."""
    gaps = [f"the output {name!r} could not be compared" for name in unjudged]
    if verdict != "unverified":
        return gaps
    least = scores.criteria.task.least_samples
    unanswered = [p for p in parts if p.rate is None and p.claims[0].output not in unjudged]
    unsettled = [p for p in parts if p.rate is not None and p.verdict == "unverified"]
    if scores.samples < least:
        gaps.append(f"too few distinct samples to tell: this task needs at least {least}")
    elif any(part.role == "required" for part in unsettled):
        gaps.append("too few samples to tell")
    if any(part.role == "stand-in" for part in parts if part.verdict == "unverified"):
        gaps.append("nearly every sample has the same answer, which a constant would also give")
    elif unanswered:
        where = "" if unanswered[0] is parts[0] else f" in {unanswered[0].claims[0].output!r}"
        gaps.append(f"the float model gave no answers{where} on this data")
    return gaps


def _readings(scores: Scores, scorers: Sequence[Scorer]) -> list[str]:
    """Where two readings of an output were both judged."""
    rivals = [s.task for s in scores.of_tasks if s in scorers and s.task.role == "possible"]
    notes = [task.basis for task in rivals if task.basis]
    for name in dict.fromkeys(claim.output for claim in scores.criteria.unread):
        notes.append(f"{name!r} holds more than its task reads, so its values were judged too")
    return notes


def _samples_needed(scores: Scores, parts: Sequence[PartScore]) -> int | None:
    """To settle the first part, and any other that stands in the way of good."""
    least = scores.criteria.task.least_samples
    needed = [least] if scores.samples < least else []
    for part in parts:
        in_question = part is parts[0] or part.verdict == "unverified"
        if part.rate and in_question and (more := samples_needed(part.measure, part.rate)):
            needed.append(math.ceil(more * scores.samples / part.rate.samples))
    return max(needed, default=None)


def _sure(parts: Sequence[PartScore], too_few: bool) -> Certainty | None:
    required = [part for part in parts if part.role != "stand-in"]
    if any(part.rate and part.rate.high < part.measure.good for part in required):
        return "not good"
    is_vouched_for = all(part.verdict == "good" for part in parts if part.role == "stand-in")
    if too_few or not is_vouched_for:
        return None
    if all(part.rate and part.rate.low >= part.measure.broken for part in required):
        return "not broken"
    return None
