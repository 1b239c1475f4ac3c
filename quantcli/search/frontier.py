"""The other models that mixed precision could have chosen, each with the flag that gives it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from quantcli.report_types import FrontierPoint
from quantcli.search.allocator import allocate
from quantcli.search.goal import Goal, with_margin
from quantcli.search.objective import Objective
from quantcli.search.table import Selection, Table
from quantcli.search.verify import Point, Verifier

_PREDICTED_POINTS = 3  # each with half the loss of the last: further off, scores are guesses
_LEAST_FLAG = 2  # --min-score refuses a figure that could be meant as a fraction
_NEAR_PERFECT = 99.9
_FINE_DECIMALS = 4


def frontier(
    table: Table, verifier: Verifier, goal: Goal, speedup: Callable[[Selection], float | None]
) -> list[FrontierPoint]:
    """The least accurate first."""
    chosen = verifier.best
    scores = dict(_scores(table, verifier, goal))
    measured = {point.selection for point in verifier.points}
    points = []
    for selection in sorted(scores, key=lambda selection: -table.totals(selection).loss):
        totals = table.totals(selection)
        score = scores[selection]
        if score is not None:
            point = FrontierPoint(
                score=float(score),
                speedup=speedup(selection),
                bytes=round(float(totals.bytes)),
                raised=int(totals.raised),
                measured=selection in measured,
                chosen=selection == chosen.selection,
                flag=_flag(score) if any(selection) else "--without guard",
            )
            points.append(point)
    return [p for p in points if p["chosen"] or not any(_beats(other, p) for other in points)]


def _scores(
    table: Table, verifier: Verifier, goal: Goal
) -> Iterator[tuple[Selection, float | None]]:
    """Each point is what the allocator gives for some --min-score, or else the start."""
    chosen = verifier.best
    # Any --min-score gets the upgrades that are worth their price, so none names a point without.
    worthwhile = _with_gate(table, verifier.objective, table.loss)
    loss = float(table.totals(worthwhile).loss)
    yield worthwhile, _predicted_score(loss, chosen, verifier.objective, goal)
    for halvings in range(1, _PREDICTED_POINTS + 1):
        selection = _with_gate(table, verifier.objective, loss / 2**halvings)
        predicted = float(table.totals(selection).loss)
        yield selection, _predicted_score(predicted, chosen, verifier.objective, goal)
    for point in verifier.points:
        if point is chosen or not any(point.selection) or point.predicted_loss <= loss:
            yield point.selection, point.judgement.score


def _with_gate(table: Table, objective: Objective, loss: float) -> Selection:
    return allocate(table, replace(objective, goal_loss=loss, is_gate=True))


def _predicted_score(loss: float, known: Point, objective: Objective, goal: Goal) -> float | None:
    growth = objective.corrected(loss) / (objective.corrected(known.predicted_loss) or math.inf)
    return goal.predicted_score(known.judgement, (known.judgement.loss or 0) * float(growth))


def _beats(point: FrontierPoint, other: FrontierPoint) -> bool:
    """With fewer layers raised, it is as accurate, as fast and as small, and as well known."""
    return (
        point["measured"] >= other["measured"]
        and point["raised"] < other["raised"]
        and point["score"] >= other["score"]
        and (point["speedup"] or 0) >= (other["speedup"] or 0)
        and point["bytes"] <= other["bytes"]
    )


def _flag(score: float) -> str:
    """The gate that this score just meets, with the room that the search leaves."""
    least = with_margin(score)
    # Near 100, hundredths would give models of very different errors the same flag.
    steps = 10 ** (_FINE_DECIMALS if least > _NEAR_PERFECT else 2)
    return f"--min-score {max(math.floor(steps * least) / steps, _LEAST_FLAG):g}"
