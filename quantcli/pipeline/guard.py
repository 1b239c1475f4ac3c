"""Move the layers that do most harm to a higher precision."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from quantcli.config import Config, Precision
from quantcli.graph.layers import Layer
from quantcli.pipeline.judge import Judge, is_worse, score
from quantcli.pipeline.probe import Prober
from quantcli.pipeline.recipe import Recipe
from quantcli.planning.plan import Choice
from quantcli.progress import Progress
from quantcli.record import Quality

_AIM = 35.0  # dB. Below it, moves that cost little are taken.
_FLOOR = 20.0  # dB. Below it, moves are taken whatever they cost. A gate replaces it.
_MARGIN = 1.0  # dB, since the verdict is taken on other batches
# What cheap moves may add in all, as a share of the model's time plus a share of its size.
_BUDGET, _INT4_BUDGET = 0.02, 0.18
_RATE = 1.5  # the share of noise that a cheap move removes, over its price
_WORTH_A_PROBE = 0.02  # of the noise
_LADDER: dict[Precision, tuple[Precision, ...]] = {
    "int8": ("int8-dynamic", "int8-weights", "float32"),
    "int8-dynamic": ("int8-weights", "float32"),
    "int4": ("int8-block", "float32"),
    "q4_0": ("q8_0", "float32"),
    "q4_1": ("q8_0", "float32"),
}
_BITS = {
    "float32": 32,
    "fp16": 16,
    "int8-block": 8.5,
    "q8_0": 8.5,
    "int4": 4.6,
    "q4_0": 4.5,
    "q4_1": 5.5,
}


class _Move(NamedTuple):
    layer: Layer
    choice: Choice
    left: float  # the layer's noise after it


def guard(
    recipe: Recipe, quality: Quality, judge: Judge, prober: Prober, progress: Progress
) -> tuple[Recipe, Quality, str]:
    """The recipe after the moves, its quality, and what was done."""
    config, start = recipe.planner.config, recipe
    goal = _Goal(config)
    if not goal.is_met(quality) and goal.is_gate:
        return _meet(goal, recipe, quality, judge, prober, progress)
    found = score(quality)
    exact_format = config.weights not in (None, "int8", "int4")
    if found is not None and found < _AIM and not exact_format:
        candidate = _with_bargains(recipe, prober, progress)
        if candidate is not recipe and not is_worse(
            better := judge.quality(candidate.build()), quality
        ):
            recipe, quality = (
                (candidate, better)
                if goal.is_met(better) or not goal.is_gate
                else (recipe, quality)
            )
    if not goal.is_met(quality):
        return _meet(goal, recipe, quality, judge, prober, progress)
    if recipe is start:
        return recipe, quality, "no layer needed more precision, or was worth its cost"
    return (
        recipe,
        quality,
        f"{len(recipe.moves)} layer(s) moved to a higher precision, at little cost",
    )


class _Goal:
    def __init__(self, config: Config) -> None:
        self._config = config
        gates = {
            "sqnr": config.min_sqnr,
            "agreement": config.min_agreement,
            "metric": config.min_metric,
        }
        self._gates = {name: limit for name, limit in gates.items() if limit is not None}
        self.is_gate = bool(self._gates)
        self.label = ", ".join(f"--min-{name}" for name in self._gates) or f"{_FLOOR:g} dB"

    def is_met(self, quality: Quality) -> bool:
        """What cannot be measured counts as met: the verdict says what is wrong with it."""
        if not self.is_gate:
            found = score(quality)
            return (
                self._config.effective_mode == "weights"
                or found is None
                or found >= _FLOOR + _MARGIN
            )
        sqnr = quality["sqnr"]
        values = {
            "sqnr": None if sqnr is None else sqnr - _MARGIN,
            "agreement": quality["agreement"],
            "metric": quality.get("metric"),
        }
        return all(
            (value := values[name]) is None or value >= limit for name, limit in self._gates.items()
        )


def _meet(
    goal: _Goal, recipe: Recipe, quality: Quality, judge: Judge, prober: Prober, progress: Progress
) -> tuple[Recipe, Quality, str]:
    """Find the shortest run of the best moves that meets the goal: by doubling, then halving."""
    source, moves = _best_moves(recipe, prober, f"to meet {goal.label}"), list[_Move]()
    tried = {0: (recipe, quality)}

    def meets(count: int) -> bool:
        candidate = _moved(recipe, moves[:count])
        tried[count] = (
            candidate,
            judge.quality(candidate.build(progress, f"Guarding with {count} move(s)")),
        )
        return goal.is_met(tried[count][1])

    short = 0
    while True:
        moves += islice(source, max(1, short))
        if len(moves) == short:
            best, best_quality = tried[0]
            for other, other_quality in tried.values():
                if is_worse(best_quality, other_quality):
                    best, best_quality = other, other_quality
            if not goal.is_gate:  # a default is not worth nearly all the gain, if it stays missed
                best, best_quality = tried[0]
            return (
                best,
                best_quality,
                f"{goal.label} is out of reach while any layer stays quantized",
            )
        if meets(len(moves)):
            break
        short = len(moves)
    enough = len(moves)
    while enough - short > 1:
        middle = (short + enough) // 2
        short, enough = (short, middle) if meets(middle) else (middle, enough)
    recipe, quality = tried[enough]
    return (
        recipe,
        quality,
        f"{len(recipe.moves)} layer(s) moved to a higher precision to meet {goal.label}",
    )


def _best_moves(recipe: Recipe, prober: Prober, purpose: str) -> Iterator[_Move]:
    """Always the noisiest layer, to its first rung that helps. One layer stays quantized."""
    choices = dict(recipe.plan.layers)
    free = [layer for layer in prober.layers if not choices[layer.key].pinned]
    quantized = sum(choice.precision != "float32" for choice in choices.values())
    heap = [
        (-prober.noise(layer, choices[layer.key]) if prober.was_ranked(layer) else 0, index)
        for index, layer in enumerate(free)
        if choices[layer.key].precision != "float32"
    ]
    heapq.heapify(heap)
    while heap:
        negative, index = heapq.heappop(heap)
        layer = free[index]
        rungs = _rungs(recipe, prober, layer, choices[layer.key], purpose)
        move = next(move for move in rungs if move.left <= -negative / 2 or not negative)
        quantized -= move.choice.precision == "float32"
        if not quantized:
            return
        choices[layer.key] = move.choice
        yield move
        if move.choice.precision != "float32":
            heapq.heappush(heap, (-move.left, index))


def _rungs(
    recipe: Recipe, prober: Prober, layer: Layer, choice: Choice, purpose: str
) -> Iterator[_Move]:
    planner = recipe.planner
    for precision in _LADDER.get(choice.precision, ("float32",)):
        if precision == "int8-dynamic" and not (layer.kind == "linear" and planner.target.ort_cpu):
            continue
        reason = f"among the layers that the outputs are most sensitive to: raised {purpose}"
        raised = planner.moved(choice, layer, precision, reason)
        if precision in ("float32", "int8-block", "q8_0") or not prober.was_ranked(layer):
            now = prober.noise(layer, choice) if prober.was_ranked(layer) else 0
            yield _Move(layer, raised, 0 if precision == "float32" else now / 256)  # four more bits
        else:
            yield _Move(layer, raised, prober.noise(layer, raised))


def _with_bargains(recipe: Recipe, prober: Prober, progress: Progress) -> Recipe:
    choices = recipe.plan.layers
    noises = {x: prober.noise(x, choices[x.key]) for x in prober.layers if prober.was_ranked(x)}
    total, is_int4 = sum(noises.values()), recipe.planner.config.weights == "int4"
    worth = [
        x
        for x, n in noises.items()
        if not choices[x.key].pinned and (is_int4 or n > _WORTH_A_PROBE * total)
    ]
    offers = []
    for layer in progress(worth, "Weighing moves", len(worth)):
        for move in _rungs(recipe, prober, layer, choices[layer.key], "at little cost"):
            gain, price = (noises[layer] - move.left) / total, _price(recipe, move)
            if gain > _RATE * price and (is_int4 or gain > _WORTH_A_PROBE / 2):
                offers.append((gain / max(price, 1e-4), price, move))
    budget, taken = _INT4_BUDGET if is_int4 else _BUDGET, dict[Layer, _Move]()
    for _, price, move in sorted(offers, key=lambda offer: -offer[0]):
        if price <= budget and move.layer not in taken:
            budget -= max(price, 0)
            taken[move.layer] = move
    return _moved(recipe, list(taken.values())) if taken else recipe


def _price(recipe: Recipe, move: _Move) -> float:
    def bits(layer: Layer, choice: Choice) -> float:
        return math.prod(layer.shape) * _BITS.get(choice.precision, 8)

    choices = recipe.plan.layers
    size = sum({x.weight: bits(x, choices[x.key]) for x in recipe.planner.layers}.values())
    larger = (bits(move.layer, move.choice) - bits(move.layer, choices[move.layer.key])) / size
    if recipe.planner.config.effective_mode == "weights" or not recipe.plan.cost:
        return larger
    return larger + _moved(recipe, [move]).plan.cost / recipe.plan.cost - 1


def _moved(recipe: Recipe, moves: list[_Move]) -> Recipe:
    return replace(
        recipe, moves={**recipe.moves, **{move.layer.key: move.choice for move in moves}}
    )
