"""Tables of what the search tried, and of what else it could have chosen."""

from collections.abc import Sequence

from quantcli.report import frontier, text
from quantcli.report.tables.table import Column, Table, numbers
from quantcli.report_types import FrontierPoint, Report


def steps(report: Report) -> Table:
    columns = [Column("Step"), Column("Outcome", "tag"), *numbers("SQNR"), Column("Detail")]
    rows = [
        [
            step["name"],
            step["outcome"],
            text.decibels(step["sqnr"]) if "sqnr" in step else "",
            step["detail"],
        ]
        for step in report.get("steps", [])
    ]
    note = "Judged on the calibration batches. --without NAME turns an algorithm off."
    return Table("Steps tried", columns, rows, note).without_empty_columns()


def frontiers(report: Report) -> list[Table]:
    return [choices(points) for points in frontier.by_graph(report)]


def choices(points: Sequence[FrontierPoint]) -> Table:
    """One graph's frontier."""
    columns = [
        Column("Point", "tag"),
        *numbers("Score", "Speedup", "Size", "Layers raised"),
        Column("To get it", "flag"),
    ]
    rows = [
        [
            frontier.kind(point),
            text.score(point["score"]),
            text.ratio(point["speedup"]) if point["speedup"] else "",
            text.size(point["bytes"]),
            str(point["raised"]),
            "" if point["chosen"] else frontier.flag(point),
        ]
        for point in points
    ]
    graph = points[0].get("graph", "")
    if graph:
        note = "Other mixed precisions, with the search's estimates for this graph alone."
    else:
        note = (
            "Other mixed precisions. Their costs are predicted from this model's. Their scores "
            "are measured or predicted on the search's own samples, which are not the verdict's."
        )
    title = "Accuracy against speed" if frontier.has_speed(points) else "Accuracy against size"
    return Table(title, columns, rows, note, about=graph).without_empty_columns()
