"""The record as a short summary for a terminal."""

from collections.abc import Iterator, Sequence
from io import StringIO
from pathlib import Path

from rich.cells import cell_len
from rich.text import Text

from quantcli.report import summary, tables
from quantcli.report.tables import Table
from quantcli.report.text import printable, shorten
from quantcli.report_types import Report

_MOST_ROWS = 8
_COLOURS = {"good": "green", "degraded": "yellow", "broken": "red", "unverified": "yellow"}


def render(report: Report, reports: Sequence[Path] = (), *, colour: bool = False) -> str:
    """Lines are left unwrapped, so that paths and flags can be copied and logs searched."""
    page = Text("\n").join(_lines(report, reports))
    if not colour:
        return page.plain + "\n"
    from rich.console import Console

    coloured = StringIO()
    Console(file=coloured, force_terminal=True, color_system="standard").print(page, soft_wrap=True)
    return coloured.getvalue()


def _lines(report: Report, reports: Sequence[Path]) -> Iterator[Text]:
    """Everything is a `Text`, so that rich never reads a name as markup."""
    if answer := summary.answer(report):
        yield Text(printable(answer), f"bold {_COLOURS[report['verdict']]}")
    yield Text(printable(summary.headline(report)), "bold" if report["passed"] else "bold red")
    figures = summary.figures(report)
    width = max((len(figure.value) for figure in figures), default=0)
    for label, value, detail in figures:
        yield _line(label, Text(value.ljust(width), "bold"), "  ", Text(printable(detail), "dim"))
    for gate in report.get("gates", []):
        outcome = Text("passed", "green") if gate["passed"] else Text("MISSED", "bold red")
        yield _line("Gate", outcome, " ", printable(summary.describe_gate(gate)))
    for advice in report.get("advice", []):
        yield _line("Try", printable(advice))
    if reports:
        yield _line("Report", printable(", ".join(map(str, reports))))
    for table in filter(None, _tables(report)):
        yield from _table(table)


def _tables(report: Report) -> list[Table]:
    """Tables are for results that are tables, and for the way out of a missed gate."""
    match report["command"]:
        case "quantize" if not report["passed"]:
            return [tables.sensitive_layers(report) or tables.layer_errors(report)]
        case "compare":
            return [
                tables.outputs(report),
                tables.not_compared(report),
                tables.layer_errors(report),
            ]
        case "bench":
            return [tables.latency(report), *tables.operator_times(report)]
        case "inspect":
            return [
                *tables.structure(report),
                tables.layers(report),
                tables.kernels(report),
                tables.ranges(report),
            ]
    return []


def _line(label: str, *parts: Text | str) -> Text:
    return Text.assemble(f"  {label:<11}", *parts)


def _table(table: Table) -> Iterator[Text]:
    yield Text()
    yield Text.assemble((table.title, "bold"), table.about and f": {printable(table.about)}")
    # Hiding a row or two would take as much room as showing them.
    shown = table.rows if len(table.rows) <= _MOST_ROWS + 2 else table.rows[:_MOST_ROWS]
    limit = 70 if len(table.columns) > 1 else 400
    rows = [[column.title for column in table.columns]]
    rows += [
        [
            cell if column.kind == "flag" else shorten(printable(cell), limit)  # flags get pasted
            for cell, column in zip(row, table.columns, strict=True)
        ]
        for row in shown
    ]
    widths = [max(map(cell_len, cells)) for cells in zip(*rows, strict=True)]
    for index, row in enumerate(rows):
        cells = []
        for cell, column, width in zip(row, table.columns, widths, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if column.kind == "number" else cell + padding)
        if line := "  ".join(cells).rstrip():
            yield Text("  " + line, "dim" if index == 0 else "")
    if hidden := len(table.rows) - len(shown):
        yield Text(f"  and {hidden:,} more, which --json or --report gives", "dim")
