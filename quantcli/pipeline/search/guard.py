"""Move the layers that do most harm to a higher precision."""

import heapq
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from quantcli.config import Config
from quantcli.pipeline.recipe import Recipe
from quantcli.pipeline.search.bargains import with_bargains
from quantcli.pipeline.search.judge import Judge, Judgement
from quantcli.pipeline.search.moves import Move, moved, rungs
from quantcli.pipeline.search.probe import Prober
from quantcli.progress import Progress

_AIM = 33.0  # dB. Below it, moves that cost little are taken.
_FLOOR = 21.0  # dB. Below it, moves are taken whatever they cost. A gate replaces it.
_MARGIN = 1.0  # dB, since the verdict is taken on other batches
OUT_OF_REACH = "is out of reach while any layer stays quantized"


class Trial(NamedTuple):
    recipe: Recipe
    judgement: Judgement


class Goal:
    def __init__(self, config: Config) -> None:
        self._has_floor = config.effective_mode != "weights"
        limits = config.min_sqnr, config.min_agreement, config.min_metric
        gates = zip(("sqnr", "agreement", "metric"), limits, strict=True)
        self._gates = {name: limit for name, limit in gates if limit is not None}
        self.is_gate = bool(self._gates)
        self.label = ", ".join(f"--min-{name}" for name in self._gates) or f"{_FLOOR:g} dB"

    def is_met(self, judgement: Judgement) -> bool:
        """What cannot be measured counts as met: the verdict says what is wrong with it."""
        if not self.is_gate:
            return not self._has_floor or judgement.score is None or judgement.score >= _FLOOR
        quality = judgement.quality
        values = {
            "sqnr": None if quality["sqnr"] is None else quality["sqnr"] - _MARGIN,
            "agreement": quality["agreement"],
            "metric": quality.get("metric"),
        }
        return all(
            (value := values[name]) is None or value >= limit for name, limit in self._gates.items()
        )


def may_move(trial: Trial) -> bool:
    return _wants_bargains(trial) or not Goal(trial.recipe.planner.config).is_met(trial.judgement)


def _wants_bargains(trial: Trial) -> bool:
    config, score = trial.recipe.planner.config, trial.judgement.score
    insists = config.placement == "all" or config.weights not in (None, "int8", "int4")
    return score is not None and score < _AIM and not insists


def guard(start: Trial, judge: Judge, prober: Prober, progress: Progress) -> tuple[Trial, str]:
    """The trial after the moves, and what was done."""
    goal, trial = Goal(start.recipe.planner.config), start
    if _wants_bargains(start):
        recipe = with_bargains(start.recipe, prober, progress)
        if recipe is not start.recipe:
            judgement = judge.of(recipe.build(progress, "Trying moves"))
            if goal.is_met(judgement) and not judgement.is_worse_than(start.judgement):
                trial = Trial(recipe, judgement)
    if not goal.is_met(trial.judgement):
        return _meet(goal, start, judge, prober, progress)
    if trial is start:
        return trial, "no layer needed more precision, or was worth its cost"
    return trial, f"{len(trial.recipe.moves)} layer(s) raised to a higher precision, at little cost"


def _meet(
    goal: Goal, start: Trial, judge: Judge, prober: Prober, progress: Progress
) -> tuple[Trial, str]:
    """Find the shortest run of the best moves that meets the goal: by doubling, then halving."""
    source = _best_moves(start.recipe, prober, f"to meet {goal.label}")
    moves: list[Move] = []
    tried = {0: start}

    def meets(count: int) -> bool:
        recipe = moved(start.recipe, moves[:count])
        tried[count] = Trial(recipe, judge.of(recipe.build(progress, f"Trying {count} move(s)")))
        return goal.is_met(tried[count].judgement)

    too_few = 0
    while more := list(islice(source, max(1, too_few))):
        moves += more
        if meets(len(moves)):
            break
        too_few = len(moves)
    else:
        best = start
        # A default that stays missed is not worth giving up all the gain for.
        for trial in tried.values() if goal.is_gate else ():
            best = trial if best.judgement.is_worse_than(trial.judgement) else best
        return best, f"{goal.label} {OUT_OF_REACH}"
    enough = len(moves)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if meets(middle) else (middle, enough)
    count = len(tried[enough].recipe.moves)
    return tried[enough], f"{count} layer(s) raised to a higher precision, to meet {goal.label}"


def _best_moves(recipe: Recipe, prober: Prober, purpose: str) -> Iterator[Move]:
    """Always the noisiest layer, to the first rung that halves its noise. One stays quantized."""
    choices = dict(recipe.plan.layers)
    free = [layer for layer in prober.layers if not choices[layer.key].pinned]
    quantized = len(prober.layers)
    heap = [
        (-prober.noise(layer, choices[layer.key]) if prober.was_ranked(layer) else 0, index)
        for index, layer in enumerate(free)
    ]
    heapq.heapify(heap)
    while heap:
        negative_noise, index = heapq.heappop(heap)
        layer = free[index]
        ladder = rungs(recipe, prober, layer, choices[layer.key], purpose)
        move = next(move for move in ladder if move.left <= -negative_noise / 2)
        if move.choice.precision != "float32":
            heapq.heappush(heap, (-move.left, index))
        elif not (quantized := quantized - 1):
            return
        choices[layer.key] = move.choice
        yield move
