"""The time and size that a recipe is predicted to have. No timing ever steers a search."""

import math

from quantcli.graph.layers import Layer
from quantcli.planning.choices import left_alone
from quantcli.planning.plan import Choice
from quantcli.planning.planner import Planner
from quantcli.search.recipe import Recipe

_AROUND_A_VALUE = 50  # multiply-adds
_BYTES_A_CHANNEL, _BYTES_A_LAYER, _BYTES_A_NODE = 9, 2000, 200  # scales, and QDQ nodes with names


def predicted_time(recipe: Recipe) -> float:
    return recipe.plan.cost + _time_outside_layers(recipe.planner)


def float_time(planner: Planner) -> float:
    left = dict.fromkeys((layer.key for layer in planner.layers), left_alone(""))
    return predicted_time(Recipe(planner, moves=left))


def _time_outside_layers(planner: Planner) -> float:
    """Normalizations, activations and attention pass over what linear layers read and write."""
    linear = (layer for layer in planner.layers if layer.kind == "linear")
    return _AROUND_A_VALUE * sum(
        planner.costs.products(x) * (1 / x.fan_in + 1 / x.outputs) for x in linear
    )


def predicted_bytes(recipe: Recipe) -> float:
    """The weights with their scales, the other constants, and the graph itself."""
    planner = recipe.planner
    weights = {layer.weight for layer in planner.layers}
    others = (
        v
        for graph in planner.model.graphs()
        for v in graph.initializers.values()
        if v not in weights
    )
    constants = sum(value.const_value.nbytes for value in others if value.const_value is not None)
    nodes = sum(1 for _ in planner.model.graph.all_nodes())
    overhead = sum(_BYTES_A_CHANNEL * layer.outputs + _BYTES_A_LAYER for layer in planner.layers)
    return weight_bytes(recipe) + constants + _BYTES_A_NODE * nodes + overhead


def weight_bytes(recipe: Recipe) -> float:
    formats = {(x.weight, recipe.plan.layers[x.key].format.bits): x for x in recipe.planner.layers}
    return sum(stored_bytes(layer, recipe.plan.layers[layer.key]) for layer in formats.values())


def stored_bytes(layer: Layer, choice: Choice) -> float:
    return math.prod(layer.shape) * (choice.format.bits + choice.format.scale_bits) / 8
