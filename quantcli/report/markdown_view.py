"""The record as Markdown that fits in a pull-request comment."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from quantcli.report import summary
from quantcli.report.figures import figures
from quantcli.report.tables import contents, errors, search, timing
from quantcli.report.tables.table import Column, Table
from quantcli.report.text import printable, shorten
from quantcli.report_types import Gate, Report

MOST_CHARACTERS = 30_000  # GitHub takes 65,536, so two reports fit in one comment
_MOST_ROWS = 10
_LONGEST_NAME = 120
_LONGEST_SENTENCE = 400
# A word or number that cannot be markup, a link, a mention, an emoji or a list's bullet.
_PLAIN_WORD = re.compile(r"\(?[^\W_]+((-|,|'|(?<=\d)\.(?=\d)|/)[^\W_]+)*(\(e?s\))?'?%?\)?[,.;:]?|")


def render(report: Report) -> str:
    blocks = []
    length = 0
    for block in _blocks(report):
        if length + len(block) + 2 <= MOST_CHARACTERS:
            blocks.append(block)
            length += len(block) + 2
    return "\n\n".join(blocks) + "\n"


def _blocks(report: Report) -> Iterator[str]:
    first, *others = (_prose(line.text) for line in summary.opening(report))
    yield f"### {_mark(report)}quantcli {report['command']}: {first}"
    yield from others
    if notice := summary.random_notice(report):
        yield f"> **{notice}**"
    rows = [[x.label, f"**{x.value}**", _prose(x.detail)] for x in figures(report)]
    if rows:
        yield _grid([Column(""), Column("Result"), Column("Detail")], rows)
    if gates := report.get("gates"):
        yield "\n".join(map(_gate, gates))
    yield from _list("Warnings", summary.further_warnings(report))
    yield from _list("What to try", report.get("advice", []))
    if "data" in report:
        yield from _list("Data", report["data"]["notes"])
    if latency := timing.latency(report):
        yield _table(latency)
    for table in filter(None, _details(report)):
        yield f"<details><summary>{table.title}</summary>\n\n{_table(table)}\n\n</details>"
    versions = ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    yield f"<sub>{_prose(versions)}</sub>"


def _mark(report: Report) -> str:
    if not report.get("gates"):
        return ""
    return "✅ " if report["passed"] else "❌ "


def _gate(gate: Gate) -> str:
    outcome = "✅ passed" if gate["passed"] else "❌ **missed**"
    return f"- {outcome} {_prose(summary.describe_gate(gate))}"


def _details(report: Report) -> Iterator[Table]:
    yield errors.parts(report)
    yield errors.outputs(report)
    yield errors.not_compared(report)
    yield errors.sensitive_layers(report)
    yield errors.layer_errors(report)
    yield from search.frontiers(report)
    yield search.steps(report)
    yield contents.float_layers(report)
    yield contents.float_weights(report)
    yield from timing.operator_times(report)
    yield from contents.structure(report)
    if "layers" not in report:
        yield contents.ranges(report)
    yield contents.skipped(report)


def _list(title: str, items: Sequence[str]) -> Iterator[str]:
    lines = [f"- {_prose(item)}" for item in items[:_MOST_ROWS]]
    if len(items) > _MOST_ROWS:
        lines.append(f"- and {len(items) - _MOST_ROWS:,} more")
    if lines:
        yield f"**{title}**\n\n" + "\n".join(lines)


def _table(table: Table) -> str:
    rows = [list(map(_cell, row, table.columns)) for row in table.rows[:_MOST_ROWS]]
    paragraphs = [_prose(table.about), _prose(table.note), _grid(table.columns, rows)]
    if hidden := len(table.rows) - len(rows):
        paragraphs.append(f"And {hidden:,} more in the JSON and HTML reports.")
    return "\n\n".join(filter(None, paragraphs))


def _cell(value: str, column: Column) -> str:
    if column.kind == "flag":  # a shortened flag would match nothing
        return _code(value) if len(value) <= _LONGEST_SENTENCE else "see the HTML report"
    if column.kind == "name":
        return _code(shorten(printable(value), _LONGEST_NAME))
    return value if column.kind == "number" else _prose(value)


def _grid(columns: Sequence[Column], rows: Sequence[Sequence[str]]) -> str:
    rule = ["--:" if column.kind == "number" else "---" for column in columns]
    lines = [[column.title for column in columns], rule, *rows]
    # In a table a bar ends the cell, even inside a code span.
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines
    )


def _prose(sentence: str) -> str:
    """A sentence that may hold names: any word that could be more than text becomes code."""
    words = shorten(printable(sentence), _LONGEST_SENTENCE).strip().split(" ")
    runs = groupby(words, key=lambda word: _PLAIN_WORD.fullmatch(word) is not None)
    return " ".join(" ".join(run) if plain else _code(" ".join(run)) for plain, run in runs)


def _code(value: str) -> str:
    if "`" not in value:
        return f"`{value}`" if value else ""
    fence = "`" * (max(map(len, re.findall("`+", value))) + 1)
    return f"{fence} {value} {fence}"
