"""Verify: judge what the allocator chose, correct its predictions, and allocate again."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from quantcli.search.allocator import allocate
from quantcli.search.goal import Goal
from quantcli.search.judge import Judgement
from quantcli.search.objective import TIME_WEIGHT, Objective
from quantcli.search.table import Selection, Table, Totals

_MOST_TRIALS = 12  # only a gate that predictions keep missing comes near it
_WORTH_A_TRIAL = TIME_WEIGHT * 0.01  # timings of the model could not show a smaller gain
_SPARE = 0.9  # of the loss that the goal allows: aiming a little lower often saves a trial
_FURTHEST = 0.75  # of the way to a trial that failed, so that one more failure narrows the gap
_PREDICTION_ERROR = 0.5  # of the change in log(loss) that the table predicts


class Point(NamedTuple):
    """A selection that has been judged."""

    selection: Selection
    totals: Totals  # by the table
    judgement: Judgement

    @property
    def predicted_loss(self) -> float:
        return max(float(self.totals.loss), 0)


class Verifier:
    def __init__(self, table: Table, objective: Objective, goal: Goal, start: Judgement) -> None:
        self._table = table
        self._goal = goal
        self.points = [Point(table.unchanged, table.start, start)]
        self.objective = self._corrected(objective)

    @property
    def best(self) -> Point:
        """So far, so that a search may be stopped at any time."""
        return min(self.points, key=self._rank)

    def proposals(self) -> Iterator[Selection]:
        """What to judge next. Each judgement goes to `add` before another is asked for."""
        for _ in range(_MOST_TRIALS):
            selection = allocate(self._table, self.objective)
            if any(point.selection == selection for point in self.points):
                return
            gain = self._rank(self.best) - self.objective.rank(self._table.totals(selection))
            if len(self.points) > 1 and gain < _WORTH_A_TRIAL:
                return
            yield selection

    def add(self, selection: Selection, judgement: Judgement) -> None:
        self.points.append(Point(selection, self._table.totals(selection), judgement))
        self.objective = self._corrected(self.objective)

    def _rank(self, point: Point) -> float:
        is_met = self._goal.is_met(point.judgement)
        is_broken = self._goal.is_broken(point.judgement)
        return float(self.objective.rank_as(point.totals, is_met=is_met, is_broken=is_broken))

    def _corrected(self, objective: Objective) -> Objective:
        start = self.points[0]
        return replace(
            objective,
            goal_loss=threshold(self.points, self._goal.loss_factor),
            broken_loss=threshold(self.points, self._goal.broken_factor),
            corrections=[(x.predicted_loss, likely_loss(x, start)) for x in self.points],
        )


def threshold(points: Sequence[Point], factor: Callable[[Judgement], float]) -> float:
    """The loss in the table at which a model should just pass.

    `factor` says by how much a judged model's loss must shrink, or may grow, for that.
    """
    points = sorted(points, key=lambda point: point.predicted_loss)
    losses = [point.predicted_loss for point in points]
    factors = [factor(point.judgement) for point in points]
    last = max((index for index, found in enumerate(factors) if found >= 1), default=None)
    if last is None:
        # Where predictions keep falling short, each aim is further below the last.
        misses = max(len(points) - 1, 1)
        return losses[0] * factors[0] * _SPARE ** (misses**2)
    if last == len(points) - 1:
        return losses[last] * factors[last]
    room = math.log(factors[last])
    lack = -math.log(factors[last + 1])
    # A factor of just 1 says nothing of how much room there is, and the gap is then halved.
    share = min(room / (room + lack), _FURTHEST) if room else 0.5
    return float(losses[last] ** (1 - share) * losses[last + 1] ** share)


def likely_loss(point: Point, start: Point) -> float:
    """Between the table's loss and the trial's: nearer the trial's, the more its batches agree."""
    before = start.judgement
    after = point.judgement
    if not before.loss or after.loss == 0 or point.predicted_loss <= 0:
        return point.predicted_loss
    if after.loss is None:
        return start.predicted_loss
    predicted = math.log(point.predicted_loss / start.predicted_loss)
    measured = math.log(after.loss / before.loss)
    doubt = (_PREDICTION_ERROR * predicted) ** 2
    variance = _variance_of_change(before.noises, after.noises)
    trust = 1.0
    if variance and not after.is_clearly_worse_than(before):
        trust = doubt / (doubt + variance)
    return start.predicted_loss * math.exp(trust * measured + (1 - trust) * predicted)


def _variance_of_change(before: Sequence[float], after: Sequence[float]) -> float:
    """Of log(sum(after) / sum(before)), over other draws of the batches, by the delta method."""
    if len(before) < 2 or not (sum(before) and sum(after)):
        return 0
    differences = np.divide(after, np.mean(after)) - np.divide(before, np.mean(before))
    return float(differences.var(ddof=1)) / len(before)
