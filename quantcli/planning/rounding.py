"""Round the weights as a plan says. This is where GPTQ and AdaRound run; emission only writes."""

from collections.abc import Iterable

from quantcli.algorithms.rounder import Request, RoundedLayer, Rounder
from quantcli.graph.layers import Layer
from quantcli.planning.plan import Plan
from quantcli.progress import Progress, silent


def round_layers(
    layers: Iterable[Layer],
    plan: Plan,
    rounder: Rounder,
    progress: Progress = silent,
    label: str = "",
) -> dict[str, RoundedLayer]:
    """By `Layer.key`, for those that the plan stores as integers."""
    requests = []
    for layer in layers:
        choice = plan.layers.get(layer.key)
        if choice and choice.format.integer:
            requests.append(Request(layer, choice, plan.input_affine(layer)))
    ready = progress(rounder.round_all(requests), label, len(requests))
    return {request.layer.key: rounder.layer(*request) for request in ready}
