"""The record as a short summary for a terminal."""

from collections.abc import Iterator, Sequence
from io import StringIO
from pathlib import Path

from rich.cells import cell_len
from rich.text import Text

from quantcli.report import summary
from quantcli.report.figures import figures
from quantcli.report.tables import contents, errors, timing
from quantcli.report.tables.table import Column, Table
from quantcli.report.text import printable, shorten
from quantcli.report_types import Report

_MOST_ROWS = 8
_LONGEST_CELL = 70
_LONGEST_LINE = 400  # of a table with one column
_STYLES = {
    "good": "bold green",
    "degraded": "bold yellow",
    "unverified": "bold yellow",
    "warning": "bold yellow",
    "broken": "bold red",
    "missed": "bold red",
    "plain": "bold",
}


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
    for line in summary.opening(report):
        yield Text(printable(line.text), _STYLES[line.tone])
    shown = list(figures(report))
    width = max((len(figure.value) for figure in shown), default=0)
    for figure in shown:
        value = Text(figure.value.ljust(width), "bold")
        yield _line(figure.label, value, "  ", Text(printable(figure.detail), "dim"))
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
            to_blame = errors.sensitive_layers(report) or errors.layer_errors(report)
            return [errors.parts(report), to_blame]
        case "quantize" if "decided_by" in report["task"]:
            return [errors.parts(report)]
        case "compare":
            return [
                errors.parts(report),
                errors.outputs(report),
                errors.not_compared(report),
                errors.layer_errors(report),
            ]
        case "bench":
            return [timing.latency(report), *timing.operator_times(report)]
        case "inspect":
            return [
                *contents.structure(report),
                contents.layers(report),
                contents.kernels(report),
                contents.ranges(report),
            ]
    return []


def _line(label: str, *parts: Text | str) -> Text:
    return Text.assemble(f"  {label:<11}", *parts)


def _table(table: Table) -> Iterator[Text]:
    yield Text()
    yield Text.assemble((table.title, "bold"), table.about and f": {printable(table.about)}")
    # Hiding a row or two would take as much room as showing them.
    shown = table.rows if len(table.rows) <= _MOST_ROWS + 2 else table.rows[:_MOST_ROWS]
    limit = _LONGEST_CELL if len(table.columns) > 1 else _LONGEST_LINE
    rows = [[column.title for column in table.columns]]
    for row in shown:
        cells = zip(row, table.columns, strict=True)
        rows.append([_cell(cell, column, limit) for cell, column in cells])
    widths = [max(map(cell_len, cells)) for cells in zip(*rows, strict=True)]
    for index, row in enumerate(rows):
        line = "  ".join(map(_padded, row, table.columns, widths)).rstrip()
        if line:
            yield Text("  " + line, "dim" if index == 0 else "")
    if hidden := len(table.rows) - len(shown):
        yield Text(f"  and {hidden:,} more, which --json or --report gives", "dim")


def _cell(value: str, column: Column, limit: int) -> str:
    if column.kind == "flag":  # it gets pasted, so it stays whole
        return value
    return shorten(printable(value), limit)


def _padded(cell: str, column: Column, width: int) -> str:
    padding = " " * (width - cell_len(cell))
    return padding + cell if column.kind == "number" else cell + padding
