"""Share the task's loss out among the layers, from as few runs as a budget allows.

A probe quantizes some layers and nothing else, and runs the model from the first of them on.
Where there are too many layers to probe each alone, they are probed in groups: by depth, and by
their place in a repeated block. Each layer's own noise is then scaled toward what its groups
measured, and the worst layers are probed alone.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from quantcli.data.spill import SpilledBatch
from quantcli.emission import emit
from quantcli.graph.edit import constant, name_of
from quantcli.graph.layers import Layer, find_layers, layers_of
from quantcli.graph.segments import Segment, split
from quantcli.numerics.formats import FLOAT32
from quantcli.planning.plan import Choice, Plan, QdqPatterns, Wiring
from quantcli.planning.rounding import round_layers
from quantcli.progress import Progress
from quantcli.runtimes import Session
from quantcli.runtimes.ort.options import share_arena
from quantcli.search.attribution import attribute
from quantcli.search.judge import Judge, Judgement, Trial
from quantcli.search.noise import LocalNoise, local_noise

_SEGMENTS = 12  # a probe starts at its layer's segment, which halves the work
# Work is counted in multiply-adds, so that the clock decides nothing.
_ALWAYS_AFFORDABLE = 2e10
_OPEN_A_WEIGHT, _OPEN_A_NODE = 300, 1e7
_DEPTHS, _ROLES, _FEWEST_IN_A_ROLE = 6, 8, 3
_UNKNOWN_VARIANCE, _LEAST_VARIANCE = 0.5, 1e-3
_NEGLIGIBLE = 0.1  # of a probe's mean noise, so that a batch with none has a logarithm

_Group: TypeAlias = tuple[Layer, ...]


class SensitivityAnalyzer:
    def __init__(self, trial: Trial, judge: Judge, passes: float) -> None:
        """`passes` is the budget, in runs of the float model on the judge's batches."""
        self._recipe, self._judge, self._total = trial.recipe, judge, trial.judgement.loss
        self._runtime = judge.runtime.adjusted(share_arena)
        planner, choices = trial.recipe.planner, trial.recipe.plan.layers
        self.layers = [x for x in planner.layers if choices[x.key].format is not FLOAT32]
        model = judge.as_judged(planner.model)
        counts = [len(list(layers_of(node))) for node in model.graph]
        self._segments = split(model, counts, math.ceil(sum(counts) / _SEGMENTS))
        members = [find_layers(segment.model) for segment in self._segments]
        self._places = {
            layer.key: index for index, layers in enumerate(members) for layer in layers
        }
        self._constants = {
            name_of(v): constant(v) for v in model.graph.outputs if v.is_initializer()
        }
        products = {layer.key: planner.costs.products(layer) for layer in planner.layers}
        self._running = [sum(products[layer.key] for layer in layers) for layers in members]
        self._opening = [
            _OPEN_A_WEIGHT * sum(math.prod(x.shape) for x in layers if x.computes)
            + _OPEN_A_NODE * sum(1 for _ in segment.model.graph.all_nodes())
            for segment, layers in zip(self._segments, members, strict=True)
        ]
        whole = sum(self._running)
        least = max(_ALWAYS_AFFORDABLE, whole + sum(self._opening))
        self._budget = passes * max(len(judge.batches) * whole, least)
        # The batches with the most error tell the most: an image with no object tells nothing.
        self._batches = np.argsort(trial.judgement.noises, kind="stable")[::-1].tolist()
        self._batches = self._batches[: self._affordable_batches()]
        self._entries: list[list[SpilledBatch]] = []
        self._sessions: list[Session] = []
        self._measured: dict[_Group, Judgement] = {}
        self._noise: dict[Layer, LocalNoise] = {}
        self.losses: dict[Layer, float] = {}  # they sum to the trial's loss

    def rank(self, progress: Progress) -> None:
        choices = self._recipe.plan.layers
        for layer in progress(self.layers, "Weighing layers", len(self.layers)):
            self._noise[layer] = local_noise(self._recipe, layer)
        own = {x: max(self._noise[x].at(choices[x.key]), 1e-30) for x in self.layers}
        groups, left = self._groups(own), sum(self._cost((layer,)) for layer in self.layers)
        if left > max(self._budget, 2 * sum(map(self._cost, groups))):
            for group in progress(groups, "Ranking groups of layers", len(groups)):
                self._probe(group)
            left = max(self._budget - sum(map(self._cost, groups)), self._budget / 4)
        suspects = sorted(self.layers, key=self._fitted(own, groups).__getitem__, reverse=True)
        spent = itertools.accumulate(self._cost((layer,)) for layer in suspects)
        suspects = suspects[: max(1, sum(cost <= left * (1 + 1e-9) for cost in spent))]
        for layer in progress(suspects, "Ranking layers", len(suspects)):
            self._probe((layer,))
        self._sessions, self._entries = [], []  # make room for the candidates
        fitted = self._fitted(own, groups)
        scale = (self._total or 1) / (sum(fitted.values()) or 1)
        self.losses = {layer: loss * scale for layer, loss in fitted.items()}

    def loss(self, layer: Layer, choice: Choice) -> float:
        """How far a layer's noise reaches the outputs is taken not to depend on its format."""
        noise = self._noise[layer]
        now = noise.at(noise.choice)
        return self.losses[layer] * (noise.at(choice) / now if now else not choice.format.is_float)

    def map_losses(self, layer: Layer) -> dict[ir.Value, float]:
        """The parts of a layer's loss that come from rounding its input and its results."""
        noise = self._noise[layer]
        reach = self.losses[layer] / (noise.at(noise.choice) or math.inf)
        return {value: part * reach for value, part in noise.maps.items()}

    def sqnr(self, layer: Layer) -> float | None:
        """The outputs', if the layer was probed alone."""
        judgement = self._measured.get((layer,))
        return judgement.quality["sqnr"] if judgement else None

    def _groups(self, own: Mapping[Layer, float]) -> list[_Group]:
        step = math.ceil(len(self.layers) / _DEPTHS) or 1
        depths = [tuple(self.layers[i : i + step]) for i in range(0, len(self.layers), step)]
        roles: defaultdict[object, list[Layer]] = defaultdict(list)
        earlier = Counter[
            object
        ]()  # tells apart the like layers that read one tensor, as Q, K and V do
        for layer in self.layers:
            kind = (
                layer.kind,
                layer.shape[2:],
                layer.depthwise,
                layer.outputs / layer.input_channels,
            )
            readers = len(layer.input.consumers()) if layer.input else 0
            roles[kind, readers > 1, earlier[layer.input, kind]].append(layer)
            earlier[layer.input, kind] += 1
        repeated = [tuple(role) for role in roles.values() if len(role) >= _FEWEST_IN_A_ROLE]
        repeated.sort(key=lambda role: -sum(own[layer] for layer in role))
        return list(dict.fromkeys([*depths, *repeated[:_ROLES]]))

    def _fitted(self, own: Mapping[Layer, float], groups: Sequence[_Group]) -> dict[Layer, float]:
        losses = {group: j.loss for group, j in self._measured.items() if j.loss is not None}
        return attribute(own, groups, losses, self._variance())

    def _variance(self) -> float:
        """Of a probe's log loss, from how the batches disagree on which probes are the worst."""
        noises = np.array([judgement.noises for judgement in self._measured.values()], float)
        if noises.ndim < 2 or min(noises.shape) < 2 or not np.isfinite(noises).all():
            return _UNKNOWN_VARIANCE
        logs = np.log(noises + _NEGLIGIBLE * noises.mean(1, keepdims=True) + 1e-30)
        logs -= logs.mean(0)
        return max(float(logs.var(1, ddof=1).mean()) / noises.shape[1], _LEAST_VARIANCE)

    def _cost(self, group: _Group) -> float:
        places = {self._places[layer.key] for layer in group}
        running = len(self._batches) * sum(self._running[min(places) :])
        return running + sum(self._opening[place] for place in places)

    def _affordable_batches(self) -> int:
        places = [self._places[layer.key] for layer in self.layers]
        running = sum(sum(self._running[place:]) for place in places)
        spare = self._budget - sum(self._opening[place] for place in places)
        return max(
            1,
            int(spare / max(running, 1)),
            math.isqrt(int(self._budget / max(sum(self._running), 1) / 32)),
        )

    def _probe(self, group: _Group) -> None:
        if group not in self._measured:
            self._measured[group] = self._judge.of_outputs(
                lambda: self._outputs(group), self._batches
            )

    def _outputs(self, group: _Group) -> Iterator[Mapping[str, Any]]:
        recipe, planner = self._recipe, self._recipe.planner
        self._entries = self._entries or [self._run_float(index) for index in self._batches]
        sessions, places = list(self._sessions), sorted({self._places[x.key] for x in group})
        for place in places:
            layers = [layer for layer in group if self._places[layer.key] == place]
            plan = _joined([planner.alone(x, recipe.plan, recipe.clips) for x in layers])
            rounded = round_layers(layers, plan, recipe.rounder)
            part = emit(self._segments[place].model.clone(), layers, plan, rounded, planner.target)
            sessions[place] = self._runtime.open(part)
        for entries in self._entries:
            tensors = entries[places[0]].load()
            for segment, session in zip(
                self._segments[places[0] :], sessions[places[0] :], strict=True
            ):
                tensors = _advance(segment, session, tensors)
            yield self._constants | tensors

    def _run_float(self, batch: int) -> list[SpilledBatch]:
        """What is alive at the start of each segment."""
        entries, tensors = [], self._judge.batches[batch].load()
        for index, segment in enumerate(self._segments):
            if index == len(self._sessions):
                segment.type_inputs(tensors)
                self._sessions.append(self._runtime.open(segment.model))
            entries.append(SpilledBatch(tensors))
            tensors = _advance(segment, self._sessions[index], tensors)
        return entries


def _joined(plans: Sequence[Plan]) -> Plan:
    wirings = [plan.wiring for plan in plans]
    wiring = Wiring(
        frozenset().union(*(wiring.written for wiring in wirings)),
        frozenset().union(*(wiring.reads for wiring in wirings)),
        frozenset().union(*(wiring.absorbed for wiring in wirings)),
    )
    # Where one layer reads what another writes, the writer's scale wins: it holds the clamp.
    scales = {name: scale for plan in reversed(plans) for name, scale in plan.scales.items()}
    patterns = QdqPatterns(
        float_results=frozenset().union(*(plan.patterns.float_results for plan in plans))
    )
    layers = {key: choice for plan in plans for key, choice in plan.layers.items()}
    return Plan(layers, wiring, scales, patterns=patterns)


def _advance(segment: Segment, session: Session, tensors: dict[str, Any]) -> dict[str, Any]:
    tensors = tensors | session.run({name: tensors[name] for name in segment.inputs})
    return segment.surviving(tensors)
