"""The record as a short summary for a terminal."""

from collections.abc import Iterator, Sequence
from io import StringIO
from pathlib import Path

from rich.console import Console
from rich.text import Text

from quantcli.record import Report
from quantcli.report import verdict
from quantcli.report.text import printable


def render(report: Report, reports: Sequence[Path] = (), *, colour: bool = False) -> str:
    page = StringIO()
    console = Console(file=page, force_terminal=colour, color_system="standard" if colour else None)
    for line in _lines(report, reports):
        console.print(line, soft_wrap=True)  # unbroken, so that paths and flags can be copied
    return page.getvalue()


def _lines(report: Report, reports: Sequence[Path]) -> Iterator[Text]:
    """Everything is a `Text`, so that rich never reads a name as markup."""
    yield Text(printable(verdict.headline(report)), "bold" if report["passed"] else "bold red")
    figures = verdict.figures(report)
    width = max((len(figure.value) for figure in figures), default=0)
    for label, value, detail in figures:
        yield _line(label, Text(value.ljust(width), "bold"), "  ", Text(printable(detail), "dim"))
    for gate in report.get("gates", []):
        outcome = Text("passed", "green") if gate["passed"] else Text("MISSED", "bold red")
        yield _line("Gate", outcome, " ", printable(verdict.describe_gate(gate)))
    for advice in report.get("advice", []):
        yield _line("Try", printable(advice))
    if reports:
        yield _line("Report", printable(", ".join(map(str, reports))))


def _line(label: str, *parts: Text | str) -> Text:
    return Text.assemble(f"  {label:<11}", *parts)
