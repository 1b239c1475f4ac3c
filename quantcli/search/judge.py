"""Score a candidate in its task, on batches that no weight was fitted to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from quantcli.calibration.expose import expose
from quantcli.data.spill import SpilledBatch
from quantcli.evaluation.error import Comparison, Criteria, score_by
from quantcli.evaluation.tasks.tensor import Tensor
from quantcli.evaluation.verdict import objections
from quantcli.graph.draws import with_fixed_draws
from quantcli.graph.edit import name_of
from quantcli.record import Quality
from quantcli.runtimes import Runtime

_METRIC_SHORTFALL = 0.01  # of the float model's own score, that a good model may lose


@dataclass(frozen=True)
class Judgement:
    quality: Quality
    loss: float | None  # comparable between candidates, and about a sum over layers
    score: float | None  # the task's, as it is expected to be on other batches
    sound: bool  # the outputs that the task does not read, and the user's metric, are near enough

    def is_worse_than(self, other: "Judgement") -> bool:
        if self.loss is None or other.loss is None:
            return other.loss is not None
        return self.loss > other.loss


class Judge:
    def __init__(
        self, model: ir.Model, batches: Sequence[SpilledBatch], runtime: Runtime, criteria: Criteria
    ) -> None:
        """`model` is the prepared one, whose inner tensors have the candidates' names."""
        self.batches, self.runtime, self.task = batches, runtime, criteria.task.on_scores(model)
        self._ports = {name_of(value) for value in model.graph.outputs}
        self._criteria, self._metric = (
            replace(criteria, task=self.task, metric=None),
            criteria.metric,
        )
        session = runtime.open(self.as_judged(model))
        self._wanted = [SpilledBatch(session.run(batch.load())) for batch in batches]
        self._metric_weight: float | None = None

    def as_judged(self, model: ir.Model) -> ir.Model:
        """With fixed draws, and with the scores behind an ArgMax among its outputs."""
        inner = set(self.task.outputs) - self._ports
        return with_fixed_draws(expose(model, inner)[0] if inner else model)

    def of(self, model: ir.Model) -> Judgement:
        session = self.runtime.open(self.as_judged(model))
        return self.of_outputs(session.run(batch.load()) for batch in self.batches)

    def of_outputs(self, outputs: Iterable[Mapping[str, Any]]) -> Judgement:
        """`outputs` belong to the first batches."""
        comparison, metrics = Comparison(self._criteria), []
        for spilled, reference, found in zip(self.batches, self._wanted, outputs, strict=False):
            batch, wanted = spilled.load(), reference.load()
            comparison.add(batch, wanted, found)
            if self._metric:
                ports = [{name: side[name] for name in self._ports} for side in (wanted, found)]
                metrics.append([score_by(self._metric, batch, ports[0], side) for side in ports])
        quality, loss, rate = comparison.quality(), comparison.loss(), comparison.error_rate()
        score = rate.score if rate else None
        if rate and not isinstance(self.task, Tensor):
            score = self.task.expected_score(comparison.scored)
        sound = not any(objections(comparison))
        if metrics:
            best, quality["metric"] = np.mean(metrics, 0).tolist()
            shortfall = max(best - quality["metric"], 0)
            loss = self._with_metric(loss, shortfall)
            sound = sound and (not best or shortfall <= _METRIC_SHORTFALL * abs(best))
        return Judgement(quality, loss, score, sound)

    def _with_metric(self, loss: float | None, shortfall: float) -> float:
        """The metric's units are unknown, so its first shortfall weighs as much as the loss did."""
        if shortfall and self._metric_weight is None:
            self._metric_weight = (loss or 1) / shortfall
        return (loss or 0) + (self._metric_weight or 0) * shortfall
