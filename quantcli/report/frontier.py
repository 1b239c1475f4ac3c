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

    An export is measured as a whole, which says nothing of one graph's prediction.
    """
    points = [point for point in report.get("frontier", []) if "graph" not in point]
    anchor = chosen(points)
    if anchor is None:
        return
    if sizes_too:  # only the weights differ from point to point, so the error is a constant
        excess = anchor["bytes"] - report["size"]["bytes"]
        for point in points:
            point["bytes"] -= excess
    if "speed" in report and anchor["speedup"]:
        factor = report["speed"]["speedup"] / anchor["speedup"]
        for point in points:
            if point["speedup"]:
                point["speedup"] *= factor
