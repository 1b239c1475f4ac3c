"""Measure what quantizing one layer, and nothing else, does to the model's outputs."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from quantcli.data.spill import SpilledBatch
from quantcli.emission import emit
from quantcli.graph.edit import constant, name_of
from quantcli.graph.layers import Layer, find_layers, layers_of
from quantcli.graph.segments import Segment, split
from quantcli.numerics.formats import FLOAT32
from quantcli.planning.plan import Choice
from quantcli.progress import Progress
from quantcli.runtimes import Session
from quantcli.runtimes.blas import matmul
from quantcli.search.judge import Judge, Judgement
from quantcli.search.recipe import Recipe

_SEGMENTS = 12  # a probe starts at its layer's segment, which halves the work
_MOST_LAYERS = 96  # so that time grows with the graph, and not with its square
_PASSES = 4  # over the judge's batches: what all the probes together may cost...
_ALWAYS_AFFORDABLE = 2e10  # ...unless they need fewer multiply-adds than this
_THOROUGH = 4
_ROWS = 256


class SensitivityAnalyzer:
    def __init__(self, recipe: Recipe, judge: Judge, steers: bool, thorough: bool = False) -> None:
        """A ranking that `steers` no move is only shown, and rests on fewer batches."""
        self._recipe, self._judge = recipe, judge
        self._effort = _THOROUGH if thorough else 1
        planner = recipe.planner
        self.layers = [x for x in planner.layers if recipe.plan.layers[x.key].format is not FLOAT32]
        self._measured: dict[tuple[str, Choice], Judgement] = {}
        model = judge.as_judged(planner.model)
        counts = [len(list(layers_of(node))) for node in model.graph]
        self._segments = split(model, counts, math.ceil(sum(counts) / _SEGMENTS))
        self._places = {
            layer.key: index
            for index, s in enumerate(self._segments)
            for layer in find_layers(s.model)
        }
        self._constants = {
            name_of(v): constant(v) for v in planner.model.graph.outputs if v.is_initializer()
        }
        batches = judge.batches[: self._affordable_batches(steers)]
        self._sessions: list[Session] = []
        self._entries = [self._run_float(batch.load()) for batch in batches]

    def rank(self, progress: Progress) -> None:
        """Probe every layer; of very many, those with the most error of their own."""
        choices, chosen = self._recipe.plan.layers, self.layers
        if len(chosen) > _MOST_LAYERS * self._effort:
            chosen = sorted(chosen, key=lambda x: -self._own_noise(x, choices[x.key]))
            chosen = chosen[: _MOST_LAYERS * self._effort]
        for layer in progress(chosen, "Ranking layers", len(chosen)):
            self._probe(layer, choices[layer.key])

    def sensitivities(self, choices: Mapping[str, Choice]) -> dict[str, float]:
        """The outputs' SQNR for each layer that has been probed at its precision in `choices`."""
        return {
            key: sqnr
            for (key, choice), judgement in self._measured.items()
            if choice.format is choices[key].format
            if (sqnr := judgement.quality["sqnr"]) is not None
        }

    def was_ranked(self, layer: Layer) -> bool:
        return (layer.key, self._recipe.plan.layers[layer.key]) in self._measured

    def noise(self, layer: Layer, choice: Choice) -> float:
        """In the outputs; where those cannot be compared, in the layer's own."""
        found = self._probe(layer, choice).loss
        return min(self._own_noise(layer, choice), 1) if found is None else found

    def _affordable_batches(self, steers: bool) -> int:
        planner = self._recipe.planner
        products = max(sum(map(planner.costs.products, planner.layers)), 1)
        passes = _PASSES if steers else 1
        runs = max(passes * len(self._judge.batches), _ALWAYS_AFFORDABLE / products) * self._effort
        probes = min(max(len(self.layers), 1), _MOST_LAYERS * self._effort)
        return max(1, round(2 * runs / probes))

    def _run_float(self, tensors: dict[str, Any]) -> list[SpilledBatch]:
        """What is alive at the start of each segment."""
        entries = []
        for index, segment in enumerate(self._segments):
            if index == len(self._sessions):
                segment.type_inputs(tensors)
                self._sessions.append(self._judge.runtime.open(segment.model))
            entries.append(SpilledBatch(tensors))
            tensors = _advance(segment, self._sessions[index], tensors)
        return entries

    def _probe(self, layer: Layer, choice: Choice) -> Judgement:
        if (layer.key, choice) not in self._measured:
            recipe, start = self._recipe, self._places[layer.key]
            plan = recipe.planner.alone(layer, choice, recipe.clips)
            part = self._segments[start].model.clone()
            emit(part, [layer], plan, recipe.rounder, recipe.planner.target)
            sessions = [self._judge.runtime.open(part), *self._sessions[start + 1 :]]

            def finish(tensors: dict[str, Any]) -> Mapping[str, Any]:
                for segment, session in zip(self._segments[start:], sessions, strict=True):
                    tensors = _advance(segment, session, tensors)
                return self._constants | tensors

            outputs = (finish(entries[start].load()) for entries in self._entries)
            self._measured[layer.key, choice] = self._judge.of_outputs(outputs)
        return self._measured[layer.key, choice]

    def _own_noise(self, layer: Layer, choice: Choice) -> float:
        rounder = self._recipe.rounder
        if (
            rounder.samples is None
            or not rounder.samples.source(layer)
            or not choice.format.integer
        ):
            return 0 if layer.computes else math.inf
        scale = self._recipe.plan.scales.get(name_of(layer.input or layer.node))
        affine = scale.affine if scale and choice.format.static else None
        rows = rounder.samples.rows(layer, _ROWS)
        wanted = matmul(rows, layer.matrix()).astype(np.float64)
        seen = affine.round_trip(rows) if affine else rows
        found = matmul(seen, rounder.weight(layer, choice, affine).values())
        return float(np.square(found - wanted).sum() / max(np.square(wanted).sum(), 1e-300))


def _advance(segment: Segment, session: Session, tensors: dict[str, Any]) -> dict[str, Any]:
    tensors = tensors | session.run({name: tensors[name] for name in segment.inputs})
    return segment.surviving(tensors)
