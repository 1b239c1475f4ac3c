"""Score a candidate in its task, on batches that no weight was fitted to."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.calibration.expose import expose
from quantcli.data.spill import SpilledBatch
from quantcli.evaluation.criteria import Criteria
from quantcli.evaluation.error import Comparison, score_by
from quantcli.evaluation.scores import Scores
from quantcli.graph.draws import with_fixed_draws
from quantcli.graph.edit import name_of
from quantcli.progress import Progress, silent
from quantcli.report_types import Quality
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.search.journal import Journal
from quantcli.search.recipe import Recipe

_SURE = 0.99  # a search asks several times whether a loss is clear, and seldom should be told yes
_NEGLIGIBLE = 0.1  # of a batch's mean noise
_RUINOUS = 10  # times the loss
_METRIC_SHORTFALL = 0.01  # of the float model's own score, that a good model may lose


@dataclass(frozen=True)
class Judgement:
    quality: Quality
    loss: float | None  # comparable between candidates, and about a sum over layers
    score: float | None  # the task's, as it is expected to be on other batches
    sound: bool  # the verdict's other parts, and the user's metric, are near enough
    noises: Sequence[float]  # each batch's part in the loss
    shortfall: float = 0  # of the user's metric, from the float model's
    samples: int = 0

    def is_worse_than(self, other: "Judgement") -> bool:
        if self.loss is None or other.loss is None:
            return other.loss is not None
        return self.loss > other.loss

    def is_clearly_worse_than(self, other: "Judgement") -> bool:
        """In the typical batch. One close call can decide the loss, so ratios count, not sums."""
        if not self.is_worse_than(other) or self.loss is None or other.loss is None:
            return self.is_worse_than(other)
        floor = _NEGLIGIBLE * float(np.mean(other.noises)) or 1e-30
        changes = np.log(np.add(self.noises, floor) / np.add(other.noises, floor))
        ruined = self.loss > _RUINOUS * other.loss
        return _is_surely_positive(changes) or ruined or self.shortfall > other.shortfall


def _is_surely_positive(values: Array) -> bool:
    """By Student's one-sided t-test of their mean."""
    from scipy.special import stdtrit  # slow to import

    if (count := len(values)) < 2:
        return False
    return bool(values.mean() * count**0.5 > stdtrit(count - 1, _SURE) * values.std(ddof=1))


class Trial(NamedTuple):
    recipe: Recipe
    judgement: Judgement


class Judge:
    def __init__(
        self,
        model: ir.Model,
        batches: Sequence[SpilledBatch],
        runtime: OnnxRuntime,
        criteria: Criteria,
        journal: Journal | None = None,
    ) -> None:
        """`model` is the prepared one, whose inner tensors have the candidates' names."""
        self._criteria = replace(criteria.before_choices(model), metric=None)
        self._metric = criteria.metric
        self.batches = batches
        self.runtime = runtime
        self.task = self._criteria.task
        self._ports = {name_of(value) for value in model.graph.outputs}
        self._model = model
        self._wanted = self._float_outputs(batches)
        self._metric_weight: float | None = None
        self._journal = journal or Journal()

    def with_more(self, batches: Sequence[SpilledBatch], progress: Progress) -> "Judge":
        """Its judgements cannot be compared with this one's."""
        wider = copy.copy(self)
        wider.batches = [*self.batches, *batches]
        outputs = self._float_outputs(progress(batches, "Running the float model", len(batches)))
        wider._wanted = [*self._wanted, *outputs]
        return wider

    def as_judged(self, model: ir.Model) -> ir.Model:
        """With fixed draws, and with what an ArgMax or a TopK chose from among its outputs."""
        inner = self._criteria.tensors - self._ports
        return with_fixed_draws(expose(model, inner)[0] if inner else model)

    def trial(self, recipe: Recipe, progress: Progress = silent, label: str = "") -> Trial:
        def outputs() -> Iterator[Mapping[str, Any]]:
            session = self.runtime.open(self.as_judged(recipe.build(progress, label)))
            for batch in progress(self.batches, "Judging", len(self.batches)):
                yield session.run(batch.load())

        return Trial(recipe, self.of_outputs(outputs, range(len(self.batches))))

    def of_outputs(
        self, run: Callable[[], Iterable[Mapping[str, Any]]], batches: Sequence[int]
    ) -> Judgement:
        """`run` gives the outputs on those batches. The journal may spare calling it."""
        found = Judgement(**self._journal.result(lambda: asdict(self._measure(run(), batches))))
        if not self._metric:
            return found
        # The metric's units are unknown, so its first shortfall weighs as much as the loss did.
        if found.shortfall and self._metric_weight is None:
            self._metric_weight = (found.loss or 1) / found.shortfall
        return replace(found, loss=(found.loss or 0) + (self._metric_weight or 0) * found.shortfall)

    def _float_outputs(self, batches: Iterable[SpilledBatch]) -> list[SpilledBatch]:
        session = self.runtime.open(self.as_judged(self._model))
        return [SpilledBatch(session.run(batch.load())) for batch in batches]

    def _measure(self, outputs: Iterable[Mapping[str, Any]], batches: Sequence[int]) -> Judgement:
        comparison = Comparison(self._criteria)
        metrics = []
        for found, index in zip(outputs, batches, strict=True):
            batch = self.batches[index].load()
            wanted = self._wanted[index].load()
            comparison.add(batch, wanted, found)
            if self._metric:
                ports = [{name: side[name] for name in self._ports} for side in (wanted, found)]
                metrics.append([score_by(self._metric, batch, ports[0], side) for side in ports])
        quality = comparison.quality()
        scores = comparison.scores
        score, sound = _outlook(scores)
        shortfall = 0.0
        if metrics:
            best, quality["metric"] = np.mean(metrics, 0).tolist()
            shortfall = max(best - quality["metric"], 0)
            sound = sound and (not best or shortfall <= _METRIC_SHORTFALL * abs(best))
        noises = scores.noises() or [0.0] * len(batches)
        loss = scores.loss()
        if loss is None and quality["sqnr"] is not None:  # these batches hold no answers
            loss = 10 ** (-quality["sqnr"] / 10)
        return Judgement(quality, loss, score, sound, noises, shortfall, scores.samples)


def _outlook(scores: Scores) -> tuple[float | None, bool]:
    """The task's score as it is expected on other batches, and whether all other parts hold."""
    own, *others = (part for _, part in scores.parts())
    sound = not any(part.verdict in ("degraded", "broken") for part in others)
    for scorer in scores.of_tasks:
        if scorer is not scores.main and scorer.task.role == "required":
            expected = scorer.expected_score()
            sound = sound and (expected is None or expected >= scorer.task.good)
    if scores.main:
        return scores.main.expected_score(), sound
    return own.rate.score if own.rate else None, sound
