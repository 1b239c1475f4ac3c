"""The verdict and the measurements behind it, for `quantize` and `compare`."""

from quantcli.config.gates import GateSettings
from quantcli.evaluation.check import Check
from quantcli.evaluation.gates import Measured, check_gates
from quantcli.report import verdict
from quantcli.report_types import Report


def add_measured(report: Report, measured: Measured, config: GateSettings) -> None:
    assert measured.task and measured.size
    report["verdict"] = measured.verdict
    report["task"] = measured.task
    if measured.quality:
        report["quality"] = measured.quality
    if measured.speed:
        report["speed"] = measured.speed
    if measured.prompt_speed:
        report["prompt_speed"] = measured.prompt_speed
    report["size"] = measured.size
    report["gates"] = check_gates(config, measured)
    report["passed"] = all(gate["passed"] for gate in report["gates"])

    if warning := verdict.warning(report):
        report["warnings"].append(warning)
    reasons = measured.quality["not_compared"] if measured.quality else {}
    for name in measured.unjudged:
        report["warnings"].append(
            f"The output {name!r} was not compared, so only --metric can judge it: {reasons[name]}."
        )
    more_samples = verdict.more_samples(report)
    report["advice"] = [more_samples] if more_samples else []


def add_runtime(report: Report, checked: Check) -> None:
    report["kernels"] = checked.kernels
    if checked.runtime:
        report["runtime"] = checked.runtime
