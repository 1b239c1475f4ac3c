"""Mixed precision: choose every layer's format by the loss removed for the time and bytes added.

The moves are put in order once, from predictions. Trials on the whole model then find how many of
them the goal needs, and take back those that later ones made needless.
"""

import bisect
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from quantcli.progress import Progress
from quantcli.report_types import FrontierPoint
from quantcli.search.goal import Goal, with_margin
from quantcli.search.judge import Judge, Trial
from quantcli.search.moves import Move, Moves, moved
from quantcli.search.predictions import float_time, predicted_bytes, predicted_time
from quantcli.search.sensitivity import SensitivityAnalyzer

_GAIN_KEPT = 1 / 3  # of the predicted speedup over 1, at least, by a run with no accuracy gate
_NO_GAIN = 1.05  # a model that is predicted no faster than this has no speed to keep
_SPARE = 0.9  # of the loss that the goal allows: aiming lower saves a trial
_MOST_BISECTIONS, _CLOSE_ENOUGH = 4, 0.5  # in prices, where the cheap upgrades' time costs 1
# Short of the goal, each 1% of time must remove 1% of the error, whose square is the loss.
_KNEE = 2
_KNEE_POINTS, _KNEE_TRIALS, _FRONTIER_POINTS = 12, 3, 3


class Allocation(NamedTuple):
    trial: Trial
    detail: str
    shares: Mapping[str, float]  # of the loss, by Layer.key, at each layer's new precision
    frontier: list[FrontierPoint]
    out_of_reach: bool = False


class Allocator:
    def __init__(
        self,
        start: Trial,
        goal: Goal,
        judge: Judge,
        analyzer: SensitivityAnalyzer,
        progress: Progress,
    ) -> None:
        self._start, self._goal, self._judge = start, goal, judge
        self._analyzer, self._progress = analyzer, progress
        self._float_time, self._time = (
            float_time(start.recipe.planner),
            predicted_time(start.recipe),
        )
        self._moves, gates = Moves(start.recipe, analyzer, goal), goal.gates
        most_time = (
            self._float_time / gates.min_speedup - self._time if gates.min_speedup else math.inf
        )
        most_bytes = (
            gates.max_size * 1e6 - predicted_bytes(start.recipe) if gates.max_size else math.inf
        )
        self._order, self._cheap, self._small = self._moves.in_order(most_time, most_bytes)
        self._tried = {0: start}
        self.best = start  # so far, for a search that is stopped

    def run(self) -> Allocation:
        goal, count = self._goal, self._cheap
        if self._try(count).judgement.is_clearly_worse_than(self._start.judgement):
            count = 0
        if goal.is_met(self._start.judgement) and not goal.is_met(self._tried[count].judgement):
            count = 0
        self.best, purpose, reached = self._tried[count], "at little cost", True
        if not goal.is_met(self.best.judgement):
            count, reached = self._meet(count)
            self.best, purpose = self._tried[count], f"to meet {goal.label}"
        moves = self._order[:count]
        if reached and count > self._cheap:
            moves = self._taken_back(moves)
        detail = f"{len({m.layer for m in moves})} layer(s) raised in precision, {purpose}"
        if not reached:
            detail += ", which is out of reach" + ("" if goal.is_gate else " at a fair price")
        elif not moves:
            detail = "no layer needed more precision, or was worth its cost"
        choices = self.best.recipe.plan.layers
        losses = {x.key: self._analyzer.loss(x, choices[x.key]) for x in self._analyzer.layers}
        shares = {key: loss / (sum(losses.values()) or 1) for key, loss in losses.items()}
        return Allocation(self.best, detail, shares, self._frontier(count, moves), not reached)

    def _meet(self, count: int) -> tuple[int, bool]:
        """Add moves until the goal is met, then bisect. Gives their count, and whether it is."""
        goal, limit, too_few = self._goal, self._affordable(), count
        while not goal.is_met(judgement := self._try(count).judgement):
            if not judgement.is_worse_than(self.best.judgement):
                self.best = self._tried[count]
            # A broken model is worth no speed, so it may use every move.
            most = len(self._order) if goal.is_broken(judgement) else limit
            if count >= most:
                return self._short_of_goal(), False
            allowed = self._remaining(count) * goal.loss_factor(judgement) * _SPARE
            # Where predictions keep falling short, at least half as many moves again are added.
            least = count + 1 + max(count - self._cheap, 0) // 2
            enough = (n for n in range(least, most) if self._remaining(n) <= allowed)
            too_few, count = count, next(enough, most)
        for _ in range(_MOST_BISECTIONS):
            self.best = self._tried[count]
            price = sum(map(self._moves.price, self._order[too_few + 1 : count]))
            if count - too_few < 2 or (price < _CLOSE_ENOUGH and self._has_gain()):
                break
            middle = (too_few + count) // 2
            too_few, count = (
                (too_few, middle) if goal.is_met(self._try(middle).judgement) else (middle, count)
            )
        return count, True

    def _short_of_goal(self) -> int:
        """For a gate, the most accurate trial. Else the point past which a move buys too little."""
        if self._goal.is_gate:
            return min(self._tried, key=lambda count: self._tried[count].judgement.loss or 0)
        # No move removes the last of the loss, whatever the predictions say.
        last = max(self._tried)
        floor = max(self._likely_loss(last, 0) - self._remaining(last), 0)
        counts = np.unique(np.geomspace(self._cheap + 1, last + 1, _KNEE_POINTS).round()) - 1
        prices = {n: self._price_at(n) for n in sorted({*map(int, counts), *self._tried})}
        # The knee is seldom sharp, and one trial can be unlucky.
        likeliest = sorted(prices, key=lambda n: (self._remaining(n) + floor) * prices[n])
        for count in likeliest[:_KNEE_TRIALS]:
            self._try(count)

        def badness(count: int) -> tuple[bool, float]:
            is_broken = self._goal.is_broken(self._tried[count].judgement)
            return is_broken, self._likely_loss(count, floor) * prices[count]

        return min(self._tried, key=badness)

    def _likely_loss(self, count: int, floor: float) -> float:
        """A trial on few batches is no surer than the prediction, so each counts for half."""
        measured = self._tried[count].judgement.loss or 0
        return math.sqrt(measured * (self._remaining(count) + floor))

    def _price_at(self, count: int) -> float:
        recipe = moved(self._start.recipe, self._order[:count])
        time = predicted_time(recipe) if self._has_gain() else predicted_bytes(recipe)
        return time**_KNEE * predicted_bytes(recipe)

    def _taken_back(self, moves: list[Move]) -> list[Move]:
        """A large move that came late can leave room to do without some of the earlier ones."""
        allowed = (
            self._moves.remaining(moves) * self._goal.loss_factor(self.best.judgement) * _SPARE
        )
        last = list({move.layer: move for move in moves}.values())
        kept, remaining = set(self._order[: self._cheap]), self._moves.remaining(moves)
        for move in sorted(last, key=lambda move: move.removed / self._moves.price(move)):
            if move in kept or remaining + move.removed > allowed:
                kept.add(move)
            else:
                remaining += move.removed
        fewer = [move for move in last if move in kept]
        if len(fewer) < len(last):
            trial = self._judge.trial(
                moved(self._start.recipe, fewer), self._progress, "Taking moves back"
            )
            if self._goal.is_met(trial.judgement):
                self.best = trial
                return fewer
        return moves

    def _affordable(self) -> int:
        """How many moves a run may take. A gate may take them all."""
        if self._goal.is_gate or not self._has_gain():
            return len(self._order) if self._goal.is_gate else self._small
        most = self._float_time / (1 + (self._float_time / self._time - 1) * _GAIN_KEPT)
        counts = range(self._cheap + 1, self._small + 1)
        return self._cheap + bisect.bisect(counts, most, key=self._time_at)

    def _time_at(self, count: int) -> float:
        return predicted_time(moved(self._start.recipe, self._order[:count]))

    def _frontier(self, chosen: int, moves: list[Move]) -> list[FrontierPoint]:
        """The trials, and predictions that halve the loss from one to the next."""
        counts, loss = {0, *self._tried}, self._remaining(self._cheap)
        every = len(self._order)
        for _ in range(_FRONTIER_POINTS):
            loss /= 2
            counts.add(next((n for n in range(every) if self._remaining(n) <= loss), every))
        known, known_loss = self.best.judgement, self._moves.remaining(moves)
        points = []
        for count in sorted(counts):
            trial = self.best if count == chosen else self._tried.get(count)
            recipe = trial.recipe if trial else moved(self._start.recipe, self._order[:count])
            predicted = (known.loss or 0) * self._remaining(count) / (known_loss or math.inf)
            score = trial.judgement.score if trial else self._goal.predicted_score(known, predicted)
            if score is not None:
                points.append(
                    FrontierPoint(
                        score=float(score),
                        speedup=self._float_time / predicted_time(recipe)
                        if self._goal.values_speed and self._time
                        else None,
                        bytes=round(predicted_bytes(recipe)),
                        raised=len(recipe.moves),
                        measured=trial is not None,
                        chosen=count == chosen,
                        flag=_flag(score) if count else "--without guard",
                    )
                )
        return [p for p in points if p["chosen"] or not any(_beats(q, p) for q in points)]

    def _try(self, count: int) -> Trial:
        if count not in self._tried:
            recipe = moved(self._start.recipe, self._order[:count])
            self._tried[count] = self._judge.trial(
                recipe, self._progress, f"Trying {count} move(s)"
            )
        return self._tried[count]

    def _remaining(self, count: int) -> float:
        return self._moves.remaining(self._order[:count])

    def _has_gain(self) -> bool:
        return self._float_time > _NO_GAIN * self._time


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
    return f"--min-score {max(math.floor(100 * with_margin(score)) / 100, 2):g}"
