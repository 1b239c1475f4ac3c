"""The size that a recipe's model is predicted to have."""

import math
from collections.abc import Mapping

from quantcli.graph.layers import Layer
from quantcli.planning.plan import Choice
from quantcli.search.recipe import Recipe

_BYTES_A_CHANNEL = 9  # a weight's scale and zero point, and a bias's scale
_BYTES_A_LAYER = 2000  # its Q and DQ nodes, with their long names
_BYTES_A_NODE = 200  # of the float graph, mostly names


def model_bytes(recipe: Recipe) -> float:
    """The weights with their scales, the other constants, and the graph itself."""
    planner = recipe.planner
    total = weight_bytes(layer_choices(recipe))
    total += sum(_BYTES_A_CHANNEL * layer.outputs + _BYTES_A_LAYER for layer in planner.layers)
    weights = {layer.weight for layer in planner.layers}
    for graph in planner.model.graphs():
        total += _BYTES_A_NODE * len(graph)
        for value in graph.initializers.values():
            if value not in weights and value.const_value is not None:
                total += value.const_value.nbytes
    return total


def layer_choices(recipe: Recipe) -> dict[Layer, Choice]:
    return {layer: recipe.plan.layers[layer.key] for layer in recipe.planner.layers}


def weight_bytes(choices: Mapping[Layer, Choice]) -> float:
    """A weight is stored once for each width that its readers want."""
    copies = {}
    for layer, choice in choices.items():
        format = choice.format
        bits = math.prod(layer.shape) * (format.bits + format.scale_bits)
        copies[layer.weight, format.bits] = bits / 8
    return sum(copies.values())
