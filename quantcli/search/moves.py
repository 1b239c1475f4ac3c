"""The moves that raise a layer's precision, in order of the loss removed for what they cost."""

import heapq
import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from quantcli.graph.layers import Layer
from quantcli.numerics.formats import FP16
from quantcli.planning.choices import has_kernel
from quantcli.planning.plan import Choice
from quantcli.search.goal import Goal
from quantcli.search.predictions import predicted_time, stored_bytes, weight_bytes
from quantcli.search.recipe import Recipe
from quantcli.search.runs import shares_of_runs
from quantcli.search.sensitivity import SensitivityAnalyzer

# What cheap upgrades may add in all, as shares of the model's time and size.
_TIME, _SIZE, _FEW_BITS_SIZE = 0.04, 0.012, 0.12
_SMALL_CHANGE, _SMALL_CHANGE_SHARE = 250_000, 0.1  # bytes that a small model may grow by
_GROWTH = 0.1  # of the size, that a run with no accuracy gate may add for a good verdict
_SIZE_PRICE = 0.2  # the whole budget of size is worth this much of that of time
_WORTH_THE_TIME = 0.16  # the least share of the loss that the whole budget of time must remove
_WORTH_HALVING = 100_000  # weights: a smaller layer goes straight to float32
_LEAST_PRICE = 0.01  # so that a move which is free, but of no use, comes late


class Move(NamedTuple):
    """A layer's new choice. The figures are against its choice in the starting plan."""

    layer: Layer
    choice: Choice
    removed: float  # loss
    time: float  # multiply-adds
    bytes: float


class Moves:
    def __init__(self, recipe: Recipe, analyzer: SensitivityAnalyzer, goal: Goal) -> None:
        self._recipe, self._goal = recipe, goal
        self.loss, size = sum(analyzer.losses.values()), weight_bytes(recipe)
        self._time = max(_TIME * predicted_time(recipe), 1)
        self._room = max(size * _SIZE, min(_SMALL_CHANGE, size * _SMALL_CHANGE_SHARE), 1)
        self._room = size * _FEW_BITS_SIZE if goal.few_bits else self._room
        self._growth = max(size * _GROWTH, min(_SMALL_CHANGE, size), self._room)
        static = (x for x in analyzer.layers if recipe.plan.layers[x.key].format.static)
        maps = {layer: analyzer.map_losses(layer) for layer in static if layer.convolves}
        self._shares = shares_of_runs(recipe, analyzer.losses, maps)
        self._options = {layer: list(self._higher(layer, analyzer)) for layer in analyzer.layers}

    def in_order(self, most_time: float, most_bytes: float) -> tuple[list[Move], int, int]:
        """Every move within those additions, with two counts from the start.

        The first is of cheap upgrades, and the second of those that keep the model small.
        """
        taken: dict[Layer, Move] = {}
        order: list[Move] = []
        if self._goal.takes_cheap_upgrades:
            limits = min(most_time, self._time), min(most_bytes, self._room)
            order += self._greedy(taken, *limits, _WORTH_THE_TIME * self.loss)
        cheap = len(order)
        if not self._goal.is_gate:
            order += self._greedy(taken, most_time, min(most_bytes, self._growth), 0)
        small = len(order)
        return [*order, *self._greedy(taken, most_time, most_bytes, 0)], cheap, small

    def price(self, move: Move, before: Move | None = None) -> float:
        time, size = (
            move.time - (before.time if before else 0),
            move.bytes - (before.bytes if before else 0),
        )
        return max(time, 0) / self._time + _SIZE_PRICE * max(size, 0) / self._room + _LEAST_PRICE

    def remaining(self, moves: Iterable[Move]) -> float:
        """The predicted loss."""
        last = {move.layer: move for move in moves}
        return max(self.loss - sum(move.removed for move in last.values()), 0)

    def _greedy(
        self, taken: dict[Layer, Move], most_time: float, most_bytes: float, least: float
    ) -> Iterator[Move]:
        """A multiple-choice knapsack, by each layer's convex hull. One layer stays quantized."""
        time, size = (
            sum(max(m.time, 0) for m in taken.values()),
            sum(m.bytes for m in taken.values()),
        )
        quantized = len(self._options) - sum(m.choice.format.is_float for m in taken.values())
        layers, heap = list(self._options), list[tuple[float, int, int, Move | None]]()

        def offer(index: int) -> None:
            before = taken.get(layers[index])
            for rank, move in enumerate(self._options[layers[index]]):
                gain = move.removed - (before.removed if before else 0)
                if (worth := gain / self.price(move, before)) > least:
                    heapq.heappush(heap, (-worth, index, rank, before))

        for index in range(len(layers)):
            offer(index)
        while heap:
            _, index, rank, before = heapq.heappop(heap)
            move = self._options[layers[index]][rank]
            new_time = time + max(move.time, 0) - (max(before.time, 0) if before else 0)
            new_size = size + move.bytes - (before.bytes if before else 0)
            was_quantized = before is None or not before.choice.format.is_float
            to_float = was_quantized and move.choice.format.is_float
            in_time = new_time + self._rest_of_run(move.layer, taken) <= most_time
            fits = in_time and new_size <= most_bytes and quantized > to_float
            if taken.get(move.layer) is before and fits:
                time, size, quantized, taken[move.layer] = (
                    new_time,
                    new_size,
                    quantized - to_float,
                    move,
                )
                yield move
                offer(index)

    def _rest_of_run(self, layer: Layer, taken: Collection[Layer]) -> float:
        """The time that its neighbours would add. Without them, a convolution gains little."""
        run = self._shares[layer].run if layer in self._shares and layer not in taken else ()
        return sum(max(self._shares[x].time, 0) for x in run if x is not layer and x not in taken)

    def _higher(self, layer: Layer, analyzer: SensitivityAnalyzer) -> Iterator[Move]:
        planner, plan = self._recipe.planner, self._recipe.plan
        first, share = plan.layers[layer.key], analyzer.losses[layer] / (self.loss or 1)
        reason = f"raised: it is sensitive ({share:.0%} of the error as {first.format.name})"
        for format in () if first.pinned else first.format.higher_precisions():
            too_small = format is FP16 and math.prod(layer.shape) < _WORTH_HALVING
            if (
                format.name in planner.target.formats
                and has_kernel(layer, format)
                and not too_small
            ):
                choice = planner.moved(first, layer, format, reason)
                removed = analyzer.losses[layer] - analyzer.loss(layer, choice)
                if part := self._shares.get(layer):
                    removed += part.unrounded - sum(analyzer.map_losses(layer).values())
                    time = part.time
                elif first.format.ranges:
                    time = planner.added_cost(plan, layer, choice)
                else:  # weights alone are quantized for generation, which waits on bytes
                    time = 0
                # A weight that another layer still reads in the old format is then stored twice.
                twice = len(planner.sharers[layer.weight]) > 1 and format.bits != first.format.bits
                added = stored_bytes(layer, choice) - (0 if twice else stored_bytes(layer, first))
                yield Move(layer, choice, removed, time, added)


def moved(recipe: Recipe, moves: Iterable[Move]) -> Recipe:
    chosen = {move.layer.key: move.choice for move in moves}
    return replace(recipe, moves={**recipe.moves, **chosen}) if chosen else recipe
