"""The verdict and the measurements behind it, for `quantize` and `compare`."""

from collections.abc import Iterator

from quantcli.config.gates import GateSettings
from quantcli.evaluation.check import Check
from quantcli.evaluation.gates import Measured, check_gates
from quantcli.report import text
from quantcli.report_types import Report, TaskInfo


def add_measured(report: Report, measured: Measured, config: GateSettings) -> None:
    assert measured.task and measured.size
    report["verdict"], report["task"] = measured.verdict, measured.task
    if measured.quality:
        report["quality"] = measured.quality
    if measured.speed:
        report["speed"] = measured.speed
    if measured.prompt_speed:
        report["prompt_speed"] = measured.prompt_speed
    report["size"] = measured.size
    report["gates"] = check_gates(config, measured)
    report["passed"] = all(gate["passed"] for gate in report["gates"])
    report["warnings"] += _warnings(measured, measured.task)
    report["advice"] = list(_more_samples(measured.task))


def add_runtime(report: Report, checked: Check) -> None:
    report["kernels"] = checked.kernels
    if checked.runtime:
        report["runtime"] = checked.runtime


def _warnings(measured: Measured, task: TaskInfo) -> Iterator[str]:
    """A script that prints no summary still hears of anything but a good verdict."""
    score, caveats = f"{text.score(task['score'])} {task['measure']}", "; ".join(task["caveats"])
    if measured.verdict == "broken":
        yield f"The outputs are far from the float model's: {score}. Do not use this model."
    elif measured.verdict == "degraded":
        why = caveats or f"a good one scores {task['good']:g}%"
        yield f"The model is degraded: {score}; {why}."
    elif measured.verdict == "unverified":
        yield f"The model is unverified: {caveats}."
    reasons = measured.quality["not_compared"] if measured.quality else {}
    for name, why in ((name, reasons[name]) for name in measured.unjudged):
        yield f"The output {name!r} was not compared, so only --metric can judge it: {why}."


def _more_samples(task: TaskInfo) -> Iterator[str]:
    if needed := task.get("samples_needed"):
        yield (
            f"{text.counted(task['samples'] or 0, 'sample')} leave the score between "
            f"{text.score(task['low'])} and {text.score(task['high'])}. To tell whether it is "
            f"{task['good']:g}% or more, judge it on about {needed:,}."
        )
