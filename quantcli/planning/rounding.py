"""Round the weights as a plan says. This is where GPTQ and AdaRound run; emission only writes."""

from collections.abc import Iterable

from quantcli.algorithms.rounder import RoundedLayer, Rounder
from quantcli.graph.layers import Layer
from quantcli.planning.plan import Plan


def round_layers(layers: Iterable[Layer], plan: Plan, rounder: Rounder) -> dict[str, RoundedLayer]:
    """By `Layer.key`, for those that the plan stores as integers."""
    rounded = {}
    for layer in layers:
        choice = plan.layers.get(layer.key)
        if choice and choice.format.integer:
            rounded[layer.key] = rounder.layer(layer, choice, plan.input_affine(layer))
    return rounded
