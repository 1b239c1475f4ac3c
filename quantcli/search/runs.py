"""Price convolutions in runs: neighbours that leave the integers together share their conversions.

Placement is a minimum cut of time. With rate x loss added to each integer convolution's price, the
cut minimizes time + rate x loss exactly, and a higher rate only ever takes more layers off the
integers (parametric maximum flow; Gallo, Grigoriadis and Tarjan 1989).
"""

from collections.abc import Mapping

import numpy as np

from quantcli.graph.layers import Layer
from quantcli.search.recipe import Recipe

_RATES = np.geomspace(1e-2, 1e2, 33)  # what the whole loss is worth, as a share of the time


def shared_times(recipe: Recipe, losses: Mapping[Layer, float]) -> dict[Layer, float]:
    """Each convolution's share, by its loss, of the time that its run adds."""
    plan, total = recipe.plan, sum(losses.values())
    candidates = [x for x in losses if x.convolves and plan.layers[x.key].format.static]
    staying, times, spent = set(candidates), dict[Layer, float](), 0.0
    for rate in _RATES * plan.cost / total if total else ():
        if not staying:
            break
        left, added = recipe.planner.leaving(plan, {x: rate * losses[x] for x in candidates})
        run = [layer for layer in candidates if layer in left and layer in staying]
        if removed := sum(losses[layer] for layer in run):
            times |= {layer: (added - spent) * losses[layer] / removed for layer in run}
            staying, spent = staying - left, added
    return times
