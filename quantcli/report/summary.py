"""The few lines that every view opens with."""

from typing import NamedTuple

from quantcli.report import gain, text, verdict
from quantcli.report_types import Gate, Report

_RANDOM_RANGES = (
    "RANDOM DATA: the ranges and errors here come from random inputs and say nothing about "
    "accuracy on real ones. Use this to judge size and speed only."
)
_RANDOM_ERRORS = "RANDOM DATA: the error was measured on random inputs. Real ones may differ."
_GATE_UNITS = {
    "min-score": "%",
    "min-sqnr": " dB",
    "min-agreement": "%",
    "min-speedup": "x",
    "max-size": " MB",
}
_LEAST_DIGITS = 4
_FLOAT_DIGITS = 17


class Line(NamedTuple):
    text: str
    tone: str  # a verdict, "missed", "warning" or "plain"
    finding: verdict.Finding | None = None  # the same in pieces, on the verdict's line


def opening(report: Report) -> list[Line]:
    """The verdict leads, unless a gate was missed: a run that failed must not begin "Good"."""
    lines = []
    if "task" in report:
        finding = verdict.finding(report)
        lines.append(Line(finding.sentence, report["verdict"], finding))
        if not_worth_it := gain.not_worth_it(report):
            lines.append(Line(not_worth_it, "warning"))
    if report["passed"]:
        return [*lines, Line(outcome(report), "plain")]
    return [Line(outcome(report), "missed"), *lines]


def further_warnings(report: Report) -> list[str]:
    """The warnings less those that the summary has said. They are there for runs without one."""
    said = []
    if "task" in report:
        said.append(verdict.warning(report))
        if report["command"] == "quantize":
            said.append(gain.size_warning(report))
        if gain.not_worth_it(report):
            said += gain.warnings(report)
    return [warning for warning in report["warnings"] if warning not in said]


def outcome(report: Report) -> str:
    """What the command did."""
    output = report.get("output")
    gates = report.get("gates", [])
    if not report["passed"]:
        missed = "Missed " + ", ".join(f"--{gate['name']}" for gate in gates if not gate["passed"])
        if report["command"] != "quantize":
            return missed
        return f"{missed}; kept {output} anyway" if output else f"{missed}; no model written"
    if output:
        return f"Wrote {output}"
    if gates:
        return "Passed every gate"
    if "benchmarks" in report:
        return f"Timed {text.counted(len(_timed_models(report)), 'model')}"
    if "other" in report:
        return f"Compared {subject(report)}"
    return f"Contents of {subject(report)}"


def subject(report: Report) -> str:
    """The file or files that the report is about."""
    if "other" in report:
        return f"{report['other']['path']} with {report['model']['path']}"
    if "benchmarks" in report:
        return ", ".join(_timed_models(report))
    if "statistics" in report:
        return report["statistics"]["path"]
    if "model" in report:
        return report["model"]["path"]
    return report.get("output") or ""


def random_notice(report: Report) -> str | None:
    """Random inputs are as good as any for timing, and for nothing else."""
    if "data" not in report or not report["data"]["random"]:
        return None
    if report["data"]["calibration_batches"]:
        return _RANDOM_RANGES
    return _RANDOM_ERRORS if "quality" in report else None


def describe_gate(gate: Gate) -> str:
    if gate["name"] == "strict":
        return f"--strict: {gate['detail']}"
    words = f"--{gate['name']} {gate['limit']:.10g}: measured {_gate_value(gate)}"
    if detail := gate.get("detail"):
        words += f"; {detail}"
    return words


def _gate_value(gate: Gate) -> str:
    """With enough digits that a near miss does not read as a tie."""
    value = gate["value"]
    limit = gate["limit"]
    if gate["name"] == "min-score" and round(limit, 2) == limit:
        return text.score(value)  # as the verdict's line rounds it
    digits = _LEAST_DIGITS
    if value is not None and value != limit:
        while digits < _FLOAT_DIGITS and float(f"{value:.{digits}g}") == limit:
            digits += 1
    return text.number(value, f".{digits}g", _GATE_UNITS.get(gate["name"], ""))


def _timed_models(report: Report) -> list[str]:
    """An export is timed in several phases, and counts once."""
    timings = report["benchmarks"]
    first_phase = timings[0].get("phase")
    return [timing["model"]["path"] for timing in timings if timing.get("phase") == first_phase]
