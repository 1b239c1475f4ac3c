"""Read the frontier: the mixed precisions that the search could have chosen, fastest first."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from quantcli.report_types import FrontierPoint, Report


def by_graph(report: Report) -> list[list[FrontierPoint]]:
    """The points of each graph that offers a choice."""
    graphs = defaultdict(list)
    for point in report.get("frontier", []):
        graphs[point.get("graph")].append(point)
    return [points for points in graphs.values() if len(points) > 1]


def chosen(points: Sequence[FrontierPoint]) -> FrontierPoint | None:
    return next((point for point in points if point["chosen"]), None)


def has_speed(points: Sequence[FrontierPoint]) -> bool:
    """Not for weights alone, nor for a target with no cost table."""
    return all(point["speedup"] for point in points)


def kind(point: FrontierPoint) -> Literal["chosen", "measured", "predicted"]:
    if point["chosen"]:
        return "chosen"
    return "measured" if point["measured"] else "predicted"


def flag(point: FrontierPoint) -> str:
    """A gate is held against a whole export, so none picks a point of one of its graphs."""
    if "graph" in point and point["raised"]:
        return ""
    return point["flag"]


def scale_to_measured(report: Report, *, sizes_too: bool) -> None:
    """Correct every prediction by as much as the chosen point's was wrong.

    An export is timed as a whole, which says nothing of one graph's prediction.
    """
    points = [point for point in report.get("frontier", []) if "graph" not in point]
    if sizes_too:
        correct_sizes(points, report["size"]["bytes"])
    anchor = chosen(points)
    if anchor and anchor["speedup"] and "speed" in report:
        factor = report["speed"]["speedup"] / anchor["speedup"]
        for point in points:
            if point["speedup"]:
                point["speedup"] *= factor


def correct_sizes(points: Sequence[FrontierPoint], written_bytes: int) -> None:
    """Only the weights differ from point to point, so all are wrong by the same amount."""
    if anchor := chosen(points):
        excess = anchor["bytes"] - written_bytes
        for point in points:
            point["bytes"] -= excess
