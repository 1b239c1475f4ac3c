"""Share the task's loss out among the layers, from as few probes as a budget allows.

Where there are too many layers to probe each alone, they are probed in groups: by depth, and by
their place in a repeated block. Each layer's own noise is then scaled toward what its groups
measured, and the worst layers are probed alone.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from quantcli.graph.layers import Layer
from quantcli.numerics.formats import FLOAT32
from quantcli.planning.plan import Choice
from quantcli.progress import Progress
from quantcli.search.attribution import attribute
from quantcli.search.judge import Judge, Trial
from quantcli.search.noise import LocalNoise, local_noise
from quantcli.search.probes import Group, Prober

_DEPTHS = 6  # a base-size transformer's blocks in pairs
_MOST_ROLES = 8  # a transformer's block has six or seven layers
_FEWEST_IN_A_ROLE = 3  # two layers of one shape may be alike by chance
_LEAST_FOR_SINGLES = 0.25  # of the budget: groups alone cannot find one ruinous layer
_UNKNOWN_VARIANCE = 0.5  # of a probe's log loss on one batch: about a factor of two either way
_LEAST_VARIANCE = 1e-3  # layers' losses add up to within about 3%, however steady the probes
_NEGLIGIBLE = 0.1  # of a probe's mean noise, so that a batch with none has a logarithm
_TINY = 1e-30


@dataclass(frozen=True)
class Sensitivities:
    """How far a layer's noise reaches the outputs is taken not to depend on its format."""

    losses: Mapping[Layer, float]  # of the quantized layers; they sum to the trial's loss
    noises: Mapping[Layer, LocalNoise]
    sqnrs: Mapping[Layer, float]  # of the outputs, for the layers that were probed alone

    def loss(self, layer: Layer, choice: Choice) -> float:
        return self._reach(layer) * self.noises[layer].at(choice)

    def weight_loss(self, layer: Layer) -> float:
        """The part of a layer's loss that comes from rounding its weight."""
        return self._reach(layer) * self.noises[layer].weight

    def map_losses(self, layer: Layer) -> dict[ir.Value, float]:
        """The parts that come from rounding its input and its results."""
        return {value: self._reach(layer) * part for value, part in self.noises[layer].maps.items()}

    def shares(self, choices: Mapping[str, Choice]) -> dict[str, float]:
        """Of the loss that is left in these formats, by `Layer.key`."""
        losses = {layer.key: self.loss(layer, choices[layer.key]) for layer in self.losses}
        total = sum(losses.values()) or 1
        return {key: loss / total for key, loss in losses.items()}

    def _reach(self, layer: Layer) -> float:
        return self.losses[layer] / self.noises[layer].total


def rank_layers(trial: Trial, judge: Judge, passes: float, progress: Progress) -> Sensitivities:
    """`passes` is the budget, in runs of the float model on the judge's batches."""
    recipe = trial.recipe
    layers = [x for x in recipe.planner.layers if recipe.plan.layers[x.key].format is not FLOAT32]
    noises = {x: local_noise(recipe, x) for x in progress(layers, "Weighing layers", len(layers))}
    own = {layer: noise.total for layer, noise in noises.items()}
    prober = Prober(trial, judge, layers, passes)
    groups = list(dict.fromkeys([*by_depth(layers), *by_role(own)]))

    budget = sum(prober.cost((layer,)) for layer in layers)
    for_groups = sum(map(prober.cost, groups))
    # Groups pay only if they cost well under what all the layers would, each alone.
    if budget > max(prober.budget, 2 * for_groups):
        for group in progress(groups, "Ranking groups of layers", len(groups)):
            prober.probe(group)
        budget = max(prober.budget - for_groups, prober.budget * _LEAST_FOR_SINGLES)
        layers = _suspects(_fitted(own, groups, prober), prober, budget)
    for layer in progress(layers, "Ranking layers", len(layers)):
        prober.probe((layer,))

    fitted = _fitted(own, groups, prober)
    scale = (trial.judgement.loss or 1) / (sum(fitted.values()) or 1)
    sqnrs = {}
    for group, judgement in prober.judgements.items():
        if len(group) == 1 and (sqnr := judgement.quality["sqnr"]) is not None:
            sqnrs[group[0]] = sqnr
    return Sensitivities({layer: loss * scale for layer, loss in fitted.items()}, noises, sqnrs)


def by_depth(layers: Sequence[Layer]) -> list[Group]:
    size = max(math.ceil(len(layers) / _DEPTHS), 1)
    return [tuple(layers[start : start + size]) for start in range(0, len(layers), size)]


def by_role(own: Mapping[Layer, float]) -> list[Group]:
    """Layers that have one place in a repeated block. The noisiest roles come first."""
    roles: defaultdict[Hashable, list[Layer]] = defaultdict(list)
    earlier: Counter[Hashable] = Counter()  # tells Q, K and V apart, which read one tensor
    for layer in own:
        kind = (layer.kind, layer.shape[2:], layer.depthwise, layer.outputs / layer.input_channels)
        shares_input = layer.input is not None and len(layer.input.consumers()) > 1
        roles[kind, shares_input, earlier[layer.input, kind]].append(layer)
        earlier[layer.input, kind] += 1
    repeated = [tuple(role) for role in roles.values() if len(role) >= _FEWEST_IN_A_ROLE]
    repeated.sort(key=lambda role: sum(own[layer] for layer in role), reverse=True)
    return repeated[:_MOST_ROLES]


def _suspects(losses: Mapping[Layer, float], prober: Prober, budget: float) -> list[Layer]:
    """The worst layer, and as many of the next as the budget pays for."""
    suspects: list[Layer] = []
    for layer in sorted(losses, key=losses.__getitem__, reverse=True):
        budget -= prober.cost((layer,))
        if budget < 0 and suspects:
            break
        suspects.append(layer)
    return suspects


def _fitted(
    own: Mapping[Layer, float], groups: Sequence[Group], prober: Prober
) -> dict[Layer, float]:
    judgements = prober.judgements
    losses = {group: found.loss for group, found in judgements.items() if found.loss is not None}
    variance = probe_variance([judgement.noises for judgement in judgements.values()])
    return attribute(own, groups, losses, variance)


def probe_variance(probes: Sequence[Sequence[float]]) -> float:
    """Of a probe's log loss, from how the batches disagree on which probes are the worst."""
    noises = np.array(probes, float)
    if noises.ndim < 2 or min(noises.shape) < 2 or not np.isfinite(noises).all():
        return _UNKNOWN_VARIANCE
    logs = np.log(noises + _NEGLIGIBLE * noises.mean(1, keepdims=True) + _TINY)
    logs -= logs.mean(0)
    return max(float(logs.var(1, ddof=1).mean()) / noises.shape[1], _LEAST_VARIANCE)
