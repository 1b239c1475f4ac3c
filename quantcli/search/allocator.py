"""Mixed precision: the guard raises the layers that do most harm to a higher precision."""

import heapq
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from quantcli.graph.layers import Layer
from quantcli.numerics.formats import FLOAT32, INT4, INT8_WEIGHTS
from quantcli.progress import Progress
from quantcli.search.goal import Goal
from quantcli.search.judge import Judge, Judgement
from quantcli.search.moves import (
    Move,
    added_bytes,
    added_time,
    higher_precisions,
    moved,
    weight_bytes,
)
from quantcli.search.recipe import Recipe
from quantcli.search.sensitivity import SensitivityAnalyzer

# What cheap upgrades may add in all, as shares of the model's time and size.
_TIME, _SIZE, _INT4_SIZE = 0.02, 0.012, 0.12
_SMALL_CHANGE, _SMALL_CHANGE_SHARE = 250_000, 0.1  # bytes that a small model may grow by
_TIME_BUYS, _SIZE_BUYS = 0.25, 0.05  # the least share of the noise that a whole budget must remove
_WORTH_A_PROBE, _LEAST_GAIN = 0.04, 0.001  # of the noise


class Trial(NamedTuple):
    recipe: Recipe
    judgement: Judgement


class Allocation(NamedTuple):
    trial: Trial
    detail: str
    out_of_reach: bool = False


def allocate(
    start: Trial, goal: Goal, judge: Judge, analyzer: SensitivityAnalyzer, progress: Progress
) -> Allocation:
    trial = start
    if goal.wants_cheap_upgrades(start.judgement):
        recipe = cheap_upgrades(start.recipe, goal, analyzer, progress)
        if recipe is not start.recipe:
            judgement = judge.of(recipe.build(progress, "Trying moves"))
            if goal.is_met(judgement) and not judgement.is_worse_than(start.judgement):
                trial = Trial(recipe, judgement)
    if not goal.is_met(trial.judgement):
        return _meet(goal, start, judge, analyzer, progress)
    if trial is start:
        return Allocation(trial, "no layer needed more precision, or was worth its cost")
    count = len(trial.recipe.moves)
    return Allocation(trial, f"{count} layer(s) raised to a higher precision, at little cost")


def _meet(
    goal: Goal, start: Trial, judge: Judge, analyzer: SensitivityAnalyzer, progress: Progress
) -> Allocation:
    """The shortest prefix of the greedy moves that meets the goal, by doubling and bisection."""
    source = _best_moves(start.recipe, analyzer, f"to meet {goal.label}")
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
        detail = f"{goal.label} is out of reach while any layer stays quantized"
        return Allocation(best, detail, out_of_reach=True)
    enough = len(moves)
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        too_few, enough = (too_few, middle) if meets(middle) else (middle, enough)
    count = len(tried[enough].recipe.moves)
    detail = f"{count} layer(s) raised to a higher precision, to meet {goal.label}"
    return Allocation(tried[enough], detail)


def _best_moves(recipe: Recipe, analyzer: SensitivityAnalyzer, purpose: str) -> Iterator[Move]:
    """Always the noisiest layer, to the first precision that halves it. One stays quantized."""
    choices = dict(recipe.plan.layers)
    free = [layer for layer in analyzer.layers if not choices[layer.key].pinned]
    quantized = len(analyzer.layers)
    heap = [
        (-analyzer.noise(layer, choices[layer.key]) if analyzer.was_ranked(layer) else 0, index)
        for index, layer in enumerate(free)
    ]
    heapq.heapify(heap)
    while heap:
        negative_noise, index = heapq.heappop(heap)
        layer = free[index]
        ladder = higher_precisions(recipe, analyzer, layer, choices[layer.key], purpose)
        move = next(move for move in ladder if move.residual_noise <= -negative_noise / 2)
        if move.choice.format is not FLOAT32:
            heapq.heappush(heap, (-move.residual_noise, index))
        elif not (quantized := quantized - 1):
            return
        choices[layer.key] = move.choice
        yield move


def cheap_upgrades(
    recipe: Recipe, goal: Goal, analyzer: SensitivityAnalyzer, progress: Progress
) -> Recipe:
    """Take the moves that remove much of the noise for little time and size."""
    choices, size = recipe.plan.layers, weight_bytes(recipe)
    room = max(size * _SIZE, min(_SMALL_CHANGE, size * _SMALL_CHANGE_SHARE))
    room = size * _INT4_SIZE if goal.few_bits else room
    noises = {
        x: analyzer.noise(x, choices[x.key]) for x in analyzer.layers if analyzer.was_ranked(x)
    }
    total = sum(noises.values())
    worth = [
        layer
        for layer, noise in noises.items()
        if not choices[layer.key].pinned
        if noise > _WORTH_A_PROBE * total or choices[layer.key].format in (INT4, INT8_WEIGHTS)
    ]
    offers = []
    for layer in progress(worth, "Weighing moves", len(worth)):
        for move in higher_precisions(
            recipe, analyzer, layer, choices[layer.key], "at little cost"
        ):
            gain = (noises[layer] - move.residual_noise) / total
            price = added_time(recipe, move) / _TIME, added_bytes(recipe, move) / room
            if gain > max(_TIME_BUYS * price[0] + _SIZE_BUYS * price[1], _LEAST_GAIN):
                offers.append((gain / max(sum(price), 1e-3), price, move))
    time_left = size_left = 1.0
    taken: dict[Layer, Move] = {}
    for _, (time, space), move in sorted(offers, key=lambda offer: -offer[0]):
        if time <= time_left and space <= size_left and move.layer not in taken:
            time_left, size_left = time_left - time, size_left - space
            taken[move.layer] = move
    return moved(recipe, taken.values())
