"""What quantcli said of each model beside the truth, and how often it was right."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks.tables import Row, table
from benchmarks.tasks import Task

FAITHFUL = 99  # the least test score of a faithful model
CLOSE = 2  # points between two scorers of one measure
ROUNDING = 0.001  # two right implementations of a score can differ by this much


@dataclass(frozen=True)
class Case:
    name: str
    task: Task
    report: Mapping[str, Any]  # quantcli's
    test_score: float  # by the task's own scorer, on the whole test set
    same_samples_score: float | None = None  # by that scorer, on the samples that quantcli saw
    baseline_verdict: str | None = None

    @property
    def verdict(self) -> str:
        return self.report["verdict"]

    @property
    def is_ruined(self) -> bool:
        return self.test_score < self.task.ruined_below

    @property
    def is_faithful(self) -> bool:
        return self.test_score >= FAITHFUL


def has_expected_task(case: Case) -> bool:
    return case.report["task"]["name"] == case.task.name


def interval_holds(case: Case) -> bool:
    reported = case.report["task"]
    if reported["score"] is None:
        return False
    return reported["low"] - ROUNDING <= case.test_score <= reported["high"] + ROUNDING


def scores_agree(case: Case) -> bool:
    score = case.report["task"]["score"]
    return score is not None and abs(score - case.same_samples_score) <= CLOSE


@dataclass(frozen=True)
class Check:
    claim: str
    applies: Callable[[Case], bool]
    holds: Callable[[Case], bool]
    percent: int = 100


CHECKS = [
    Check("the task is right", applies=lambda _: True, holds=has_expected_task),
    Check(
        "a ruined model is not called good",
        applies=lambda case: case.is_ruined,
        holds=lambda case: case.verdict != "good",
    ),
    Check(
        "a faithful model is not called broken",
        applies=lambda case: case.is_faithful,
        holds=lambda case: case.verdict != "broken",
    ),
    Check(
        f"the score is within {CLOSE} points on the same samples",
        applies=lambda case: case.task.same_measure and case.same_samples_score is not None,
        holds=scores_agree,
    ),
    Check(
        "the interval holds the test score",
        applies=lambda case: case.task.same_measure,
        holds=interval_holds,
        percent=90,
    ),
]


def case_tables(title: str, cases: Sequence[Case]) -> Iterator[str]:
    if not cases:
        return
    yield table(f"Verdicts of {title}", "model", {case.name: row(case) for case in cases})
    tallies = {check.claim: tally(check, cases) for check in CHECKS}
    tallies["a faithful model is called good"] = tally_of_good(cases)
    yield table(f"Tallies of {title}", "check", tallies)


def row(case: Case) -> Row:
    reported = case.report["task"]
    cells: dict[str, float | str] = {"task": reported["name"], "verdict": case.verdict}
    if case.baseline_verdict:
        cells["baseline"] = case.baseline_verdict
    if reported["score"] is not None:
        cells["score"] = reported["score"]
        cells["interval"] = f"{reported['low']:.2f} to {reported['high']:.2f}"
        cells["samples"] = reported["samples"]
    if case.same_samples_score is not None:
        cells["same_samples"] = case.same_samples_score
    cells["test_score"] = case.test_score
    cells["same_measure"] = "yes" if case.task.same_measure else "no"
    return cells


def tally(check: Check, cases: Sequence[Case]) -> Row:
    tried = [case for case in cases if check.applies(case)]
    wrong = [case.name for case in tried if not check.holds(case)]
    right = len(tried) - len(wrong)
    met = outcome(100 * right >= check.percent * len(tried))
    return {
        "holds": f"{right} of {len(tried)}",
        "fails_on": ", ".join(wrong),
        "target": f"{met} {check.percent}%" if tried else "no such model",
    }


def tally_of_good(cases: Sequence[Case]) -> Row:
    """A verdict that is never good would pass every check, so the count must not fall."""
    faithful = [case for case in cases if case.is_faithful]
    denied = [case.name for case in faithful if case.verdict != "good"]
    good = len(faithful) - len(denied)
    target = "no baseline"
    if any(case.baseline_verdict for case in cases):
        before = sum(case.baseline_verdict == "good" for case in faithful)
        target = f"{outcome(good >= before)} the baseline's {before}"
    return {"holds": f"{good} of {len(faithful)}", "fails_on": ", ".join(denied), "target": target}


def outcome(is_met: bool) -> str:
    return "met" if is_met else "**missed**"
