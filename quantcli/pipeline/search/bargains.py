"""Moves that remove much of the noise for little time and size."""

from quantcli.graph.layers import Layer
from quantcli.pipeline.recipe import Recipe
from quantcli.pipeline.search.moves import Move, added_bytes, added_time, moved, rungs, weight_bytes
from quantcli.pipeline.search.probe import Prober
from quantcli.progress import Progress

# What the moves may add in all, as shares of the model's time and size.
_TIME, _SIZE, _INT4_SIZE = 0.02, 0.012, 0.12
_SMALL_CHANGE, _SMALL_CHANGE_SHARE = 250_000, 0.1  # bytes that a small model may grow by
_TIME_BUYS, _SIZE_BUYS = 0.25, 0.05  # the least share of the noise that a whole budget must remove
_WORTH_A_PROBE, _LEAST_GAIN = 0.04, 0.001  # of the noise


def with_bargains(recipe: Recipe, prober: Prober, progress: Progress) -> Recipe:
    choices, size = recipe.plan.layers, weight_bytes(recipe)
    room = max(size * _SIZE, min(_SMALL_CHANGE, size * _SMALL_CHANGE_SHARE))
    room = size * _INT4_SIZE if recipe.planner.config.weights == "int4" else room
    noises = {x: prober.noise(x, choices[x.key]) for x in prober.layers if prober.was_ranked(x)}
    total = sum(noises.values())
    worth = [
        layer
        for layer, noise in noises.items()
        if not choices[layer.key].pinned
        if noise > _WORTH_A_PROBE * total
        or choices[layer.key].precision in ("int4", "int8-weights")
    ]
    offers = []
    for layer in progress(worth, "Weighing moves", len(worth)):
        for move in rungs(recipe, prober, layer, choices[layer.key], "at little cost"):
            gain = (noises[layer] - move.left) / total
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
