"""What every command does around its one call to the library."""

import logging
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from quantcli.cli.bars import progress_display
from quantcli.cli.streams import announce, is_terminal, wants_colour, write_result
from quantcli.config import Config
from quantcli.errors import InputError
from quantcli.files import require_spared
from quantcli.progress import Progress
from quantcli.report import json_view, summary
from quantcli.report.write import report_paths
from quantcli.report_types import Report

_MOST_WARNINGS = 12


def run(
    call: Callable[[Config, Progress], Report],
    flags: dict[str, Any],
    output: str | None = None,
    *,
    is_folder: bool = False,
) -> bool:
    """Build the config, make the call, print what came of it, and say whether it passed."""
    as_json = flags.pop("json")
    quiet = flags.pop("quiet")
    file = flags.pop("config")
    given = {name: value for name, value in flags.items() if value not in (None, ())}
    config = Config(**given) if file is None else Config.from_file(file, **given)
    if output == "":
        raise InputError("--output: the path is empty. Is a shell variable unset?")
    command = click.get_current_context().command.name or ""
    reports = report_paths(config, Path(output) if output else None, command, is_folder=is_folder)
    if file:  # the library checks the other inputs, but never hears of this one
        for path in filter(None, [*reports, output]):
            require_spared([Path(file)], Path(path))

    # A print in the user's --loader or --metric must not land in the JSON.
    logging.getLogger("quantcli").setLevel(logging.WARNING if quiet else logging.INFO)
    with progress_display(quiet) as progress, redirect_stdout(sys.stderr):
        report = call(config, progress)

    summary_is_seen = not (as_json or quiet) and is_terminal(sys.stdout)
    _announce_findings(report, quiet=quiet, summary_is_seen=summary_is_seen)
    if as_json:
        write_result(json_view.render(report))
    elif not quiet:
        write_result(_summary(report, reports))
    if not summary_is_seen:
        for gate in report.get("gates", []):
            if not gate["passed"]:
                announce("error", f"missed {summary.describe_gate(gate)}")
    return report["passed"]


def _announce_findings(report: Report, *, quiet: bool, summary_is_seen: bool) -> None:
    if not quiet and "data" in report:
        for note in report["data"]["notes"]:
            announce("note", note)
    warnings = summary.further_warnings(report) if summary_is_seen else report["warnings"]
    for warning in warnings[:_MOST_WARNINGS]:
        announce("warning", warning)
    if len(warnings) > _MOST_WARNINGS:
        announce("warning", f"{len(warnings) - _MOST_WARNINGS} more are in the report.")
    if notice := summary.random_notice(report):
        announce("warning", notice, loud=True)


def _summary(report: Report, reports: list[Path]) -> str:
    from quantcli.report.terminal_view import render

    return render(report, reports, colour=wants_colour(sys.stdout))
