"""Markdown tables of figures, and whether the figures meet their targets."""

import operator
from collections.abc import Mapping
from typing import TypeAlias

Row: TypeAlias = Mapping[str, float | str]

COMPARISONS = {">=": operator.ge, "<=": operator.le}
DECIMALS = {
    **dict.fromkeys(["cosine", "rank_correlation"], 4),
    **dict.fromkeys(["speedup", "prompt", "step", "pace", "perplexity", "ratio"], 2),
    **dict.fromkeys(["score", "same_samples", "test_score"], 2),
    **dict.fromkeys(["peak_mb", "peak_mb_before_check", "layers", "integer_layers", "samples"], 0),
}
LAST = ["speedup", "pace", "mb", "seconds", "float_passes", "peak_mb", "verdict", "target"]


def verdict(row: Row, targets: str) -> str:
    """Check targets written like "sqnr >= 16, mb <= 27". A figure that is absent misses."""
    missed = []
    for target in targets.split(", "):
        name, comparison, limit = target.split()
        if name not in row or not COMPARISONS[comparison](float(row[name]), float(limit)):
            missed.append(target)
    return f"**missed** {', '.join(missed)}" if missed else f"met {targets}"


def cell(column: str, value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.{DECIMALS.get(column, 1)}f}"


def table(title: str, heading: str, rows: Mapping[str, Row]) -> str:
    """`heading` names the first column, which holds the rows' keys."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    columns.sort(key=lambda column: LAST.index(column) if column in LAST else -1)
    lines = [
        [heading, *(column.replace("_", " ").replace("mb", "MB") for column in columns)],
        ["---"] * (len(columns) + 1),
        *([name, *(cell(c, row.get(c, "")) for c in columns)] for name, row in rows.items()),
    ]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)
