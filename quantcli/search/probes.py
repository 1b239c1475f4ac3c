"""A probe quantizes some layers and nothing else, and runs the model from the first of them on."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from quantcli.data.spill import SpilledBatch
from quantcli.emission import emit
from quantcli.graph.edit import constant, name_of
from quantcli.graph.layers import Layer, find_layers, layers_of
from quantcli.graph.segments import Segment, split
from quantcli.planning.plan import Plan, QdqPatterns, Wiring
from quantcli.planning.rounding import round_layers
from quantcli.runtimes import Session
from quantcli.search.judge import Judge, Judgement, Trial

# A probe starts at its layer's segment, which about halves its work. More would only add sessions.
_SEGMENTS = 12
# Work is counted in multiply-adds, so that the clock decides nothing.
_ALWAYS_AFFORDABLE = 2e10  # under a second: a small model has every layer probed alone
_OPENING_A_WEIGHT = 300  # writing it into a model, which a session then reads and packs
_OPENING_A_NODE = 1e7
# More batches steady each probe, and more probes tell more layers apart. Both grow with the root of
# the budget, and the probes stay this many times as numerous.
_PROBES_FOR_A_BATCH = 32

Group: TypeAlias = tuple[Layer, ...]


class Prober:
    def __init__(self, trial: Trial, judge: Judge, layers: Sequence[Layer], passes: float) -> None:
        """`passes` is the budget for probing `layers`, in float runs on the judge's batches."""
        self._recipe = trial.recipe
        self._judge = judge
        planner = trial.recipe.planner
        self._runtime = judge.runtime.for_segments_of(planner.model)
        model = judge.as_judged(planner.model)
        counts = [len(list(layers_of(node))) for node in model.graph]
        self._segments = split(model, counts, math.ceil(sum(counts) / _SEGMENTS))
        self._constants = {
            name_of(value): constant(value)
            for value in model.graph.outputs
            if value.is_initializer()
        }
        products = {layer.key: planner.costs.products(layer) for layer in planner.layers}
        self._places: dict[str, int] = {}
        self._running: list[float] = []
        self._opening: list[float] = []
        for place, segment in enumerate(self._segments):
            members = find_layers(segment.model)
            self._places |= {layer.key: place for layer in members}
            self._running.append(sum(products[layer.key] for layer in members))
            self._opening.append(_work_to_open(segment, members))
        a_run = sum(self._running)
        a_pass = max(len(judge.batches) * a_run, a_run + sum(self._opening), _ALWAYS_AFFORDABLE)
        self.budget = passes * a_pass
        # The batches with the most error tell the most: an image with no object tells nothing.
        noisiest = np.argsort(trial.judgement.noises, kind="stable")[::-1].tolist()
        self.batches: list[int] = noisiest[: self._affordable_batches(layers)]
        self.judgements: dict[Group, Judgement] = {}
        self._entries: list[list[SpilledBatch]] = []
        self._sessions: list[Session] = []

    def cost(self, group: Group) -> float:
        running, opening = self._work(group)
        return len(self.batches) * running + opening

    def probe(self, group: Group) -> None:
        if group not in self.judgements:
            found = self._judge.of_outputs(lambda: self._outputs(group), self.batches)
            self.judgements[group] = found

    def _work(self, group: Group) -> tuple[float, float]:
        """Of running one batch, and of opening the sessions."""
        places = {self._places[layer.key] for layer in group}
        return sum(self._running[min(places) :]), sum(self._opening[place] for place in places)

    def _affordable_batches(self, layers: Iterable[Layer]) -> int:
        works = [self._work((layer,)) for layer in layers]
        spare = self.budget - sum(opening for _, opening in works)
        with_every_layer_alone = spare / max(sum(running for running, _ in works), 1)
        runs = self.budget / max(sum(self._running), 1)
        return int(max(1, with_every_layer_alone, math.sqrt(runs / _PROBES_FOR_A_BATCH)))

    def _outputs(self, group: Group) -> Iterator[Mapping[str, Any]]:
        if not self._entries:
            self._entries = [self._run_float(index) for index in self.batches]
        sessions = list(self._sessions)
        places = sorted({self._places[layer.key] for layer in group})
        for place in places:
            layers = [layer for layer in group if self._places[layer.key] == place]
            sessions[place] = self._quantized(self._segments[place], layers)
        for entries in self._entries:
            tensors = entries[places[0]].load()
            for place in range(places[0], len(sessions)):
                tensors = _advance(self._segments[place], sessions[place], tensors)
            yield self._constants | tensors

    def _quantized(self, segment: Segment, layers: Sequence[Layer]) -> Session:
        recipe = self._recipe
        planner = recipe.planner
        plan = _joined([planner.alone(layer, recipe.plan, recipe.clips) for layer in layers])
        rounded = round_layers(layers, plan, recipe.rounder)
        return self._runtime.open(
            emit(segment.model.clone(), layers, plan, rounded, planner.target)
        )

    def _run_float(self, batch: int) -> list[SpilledBatch]:
        """What is alive at the start of each segment."""
        entries = []
        tensors = self._judge.batches[batch].load()
        for place, segment in enumerate(self._segments):
            if place == len(self._sessions):
                segment.type_inputs(tensors)
                self._sessions.append(self._runtime.open(segment.model))
            entries.append(SpilledBatch(tensors))
            tensors = _advance(segment, self._sessions[place], tensors)
        return entries


def _work_to_open(segment: Segment, layers: Iterable[Layer]) -> float:
    weights = sum(math.prod(layer.shape) for layer in layers if layer.computes)
    nodes = sum(1 for _ in segment.model.graph.all_nodes())
    return _OPENING_A_WEIGHT * weights + _OPENING_A_NODE * nodes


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
