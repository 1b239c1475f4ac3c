"""Whether quantcli's verdict is true: on its own models and the peers', good and ruined."""

import json
import random
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import scoring
from benchmarks.bench import QUANTCLI, Bench
from benchmarks.catalog import VERDICT_PEERS
from benchmarks.tables import Row, table
from benchmarks.tasks import Task

OURS = "quantcli"
# These take minutes each and add no task, so they run only when --only names them.
SLOW = ["resnet50", "wav2vec2"]
NEAR_PERFECT = 99
ROUNDING = 0.001  # two right implementations of a score can differ by this much


@dataclass(frozen=True)
class Case:
    """What one command said of one model, beside the truth."""

    name: str
    task: Task
    test_score: float
    recognised: str | None
    verdict: str | None
    score: float | None
    low: float | None
    high: float | None
    samples: int | None

    @property
    def covered(self) -> bool:
        if self.low is None or self.high is None:
            return False
        return self.low - ROUNDING <= self.test_score <= self.high + ROUNDING


@dataclass(frozen=True)
class Check:
    claim: str
    applies: Callable[[Case], bool]
    holds: Callable[[Case], bool]
    percent: int = 100


# A report with no verdict passes none of these.
CHECKS = [
    Check("the task is right", lambda _: True, lambda case: case.recognised == case.task.name),
    Check(
        "a ruined model is not called good",
        lambda case: case.test_score < case.task.ruined_below,
        lambda case: case.verdict not in (None, "good"),
    ),
    Check(
        f"a model at {NEAR_PERFECT} or better is not called broken",
        lambda case: case.test_score >= NEAR_PERFECT,
        lambda case: case.verdict not in (None, "broken"),
    ),
    Check("the interval holds the test score", lambda _: True, lambda case: case.covered, 90),
]


def tables(bench: Bench) -> Iterator[str]:
    compared: list[Case] = []
    quantized: list[Case] = []
    usual = [name for name in VERDICT_PEERS if name not in SLOW]
    for workload in bench.chosen(list(VERDICT_PEERS), default=usual):
        with bench.attempt(f"{workload}/{OURS}"):
            bench.quantize(workload, OURS, "")
            report = bench.model(workload, OURS).with_suffix(".report.json")
            quantized.append(read_case(bench, workload, OURS, report))
            compared.append(read_case(bench, workload, OURS, compare(bench, workload, OURS)))
        for peer in VERDICT_PEERS[workload]:
            with bench.attempt(f"{workload}/{peer}"):
                bench.peer(workload, peer)
                compared.append(read_case(bench, workload, peer, compare(bench, workload, peer)))
    commands = {
        "`compare`, on a third of the test set": compared,
        "`quantize`, on its own share of the calibration data": quantized,
    }
    commands = {title: cases for title, cases in commands.items() if cases}
    for title, cases in commands.items():
        yield table(f"Verdicts of {title}", "model", {case.name: row(case) for case in cases})
    for title, cases in commands.items():
        yield table(f"Tallies of {title}", "check", {c.claim: tally(c, cases) for c in CHECKS})


def compare(bench: Bench, workload: str, tool: str) -> Path:
    """Run `compare`, and give its report. The report's name changes with the model's bytes."""
    report = bench.record(workload, "compare", [tool])
    report.parent.mkdir(parents=True, exist_ok=True)
    models = bench.model(workload, "float"), bench.model(workload, tool)
    options = "--data", third_of_test_set(bench, workload), "--report", report
    bench.timed(workload, f"compare-{tool}", [QUANTCLI, "compare", *models, *options], report)
    return report


def third_of_test_set(bench: Bench, workload: str) -> Path:
    """A folder of links to the same batches on every run."""
    files = scoring.held_out_files(bench.folder(workload))
    folder = bench.out / workload / "verdict-data"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for file in random.Random(0).sample(files, round(len(files) / 3)):
        (folder / file.name).symlink_to(file)
    return folder


def read_case(bench: Bench, workload: str, tool: str, report: Path) -> Case:
    fields = json.loads(report.read_text())
    task = fields.get("task") or {}
    return Case(
        name=f"{workload}/{tool}",
        task=scoring.task_of(bench.folder(workload)),
        test_score=bench.task_score(workload, tool),
        recognised=task.get("name"),
        verdict=fields.get("verdict"),
        **{key: task.get(key) for key in ("score", "low", "high", "samples")},
    )


def row(case: Case) -> Row:
    measured = case.low is not None and case.high is not None
    return {
        "expected_task": case.task.name,
        "recognised_task": case.recognised or "none",
        "verdict": case.verdict or "none",
        "score": "" if case.score is None else case.score,
        "interval": f"{case.low:.2f} to {case.high:.2f}" if measured else "",
        "samples": "" if case.samples is None else case.samples,
        "test_score": case.test_score,
        "in_interval": "yes" if case.covered else "**no**",
    }


def tally(check: Check, cases: Sequence[Case]) -> Row:
    tried = [case for case in cases if check.applies(case)]
    wrong = [case.name for case in tried if not check.holds(case)]
    right = len(tried) - len(wrong)
    outcome = "met" if 100 * right >= check.percent * len(tried) else "**missed**"
    return {
        "holds": f"{right} of {len(tried)}",
        "fails_on": ", ".join(wrong),
        "target": f"{outcome} {check.percent}%" if tried else "no such model",
    }
