"""Score a candidate by the model's outputs, on batches that no weight was fitted to."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from quantcli.data.spill import SpilledBatch
from quantcli.evaluation.error import Comparison, Metric
from quantcli.evaluation.tally import decibels
from quantcli.graph.edit import name_of
from quantcli.record import Quality
from quantcli.runtimes import Runtime

_KL_AT_ZERO_DB = 10.0  # so that a language model's score reads like an SQNR
_LEAST_PROBABILITY = 1e-7


@dataclass(frozen=True)
class Judgement:
    quality: Quality
    noise: float | None  # comparable between candidates, and about a sum over layers

    @property
    def score(self) -> float | None:
        return _score(self.quality)

    def is_worse_than(self, other: "Judgement") -> bool:
        if self.noise is None or other.noise is None:
            by_metric = self.quality.get("metric", 0) < other.quality.get("metric", 0)
            return other.noise is not None or by_metric
        return self.noise > other.noise


class Judge:
    def __init__(
        self,
        model: ir.Model,
        batches: Sequence[SpilledBatch],
        runtime: Runtime,
        metric: Metric | None = None,
    ) -> None:
        self.batches, self.runtime, self._metric = batches, runtime, metric
        session = runtime.open(model)
        self._wanted: list[SpilledBatch] = []
        self._distributions = set(map(name_of, model.graph.outputs))
        for batch in batches:
            outputs = session.run(batch.load())
            self._wanted.append(SpilledBatch(outputs))
            self._distributions &= {k for k, v in outputs.items() if _is_distribution(v)}

    def of(self, model: ir.Model) -> Judgement:
        session = self.runtime.open(model)
        return self.of_outputs(session.run(batch.load()) for batch in self.batches)

    def of_outputs(self, outputs: Iterable[Mapping[str, Any]]) -> Judgement:
        """`outputs` belong to the first batches."""
        plain = Comparison(self._metric)
        # The error of probabilities lies in a few close calls. That of their logs is steadier.
        steady = Comparison(language_model=False) if self._distributions else plain
        for spilled, wanted, found in zip(self.batches, self._wanted, outputs, strict=False):
            batch, reference = spilled.load(), wanted.load()
            plain.add(batch, reference, found)
            if steady is not plain:
                steady.add(batch, self._as_logs(reference), self._as_logs(found))
        score = _score(steady.quality())
        return Judgement(plain.quality(), None if score is None else 10 ** (-score / 10))

    def _as_logs(self, outputs: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: np.log(np.maximum(value, _LEAST_PROBABILITY, dtype=np.float32))
            if name in self._distributions
            else value
            for name, value in outputs.items()
        }


def _score(quality: Quality) -> float | None:
    """In dB. Most of a language model's logits matter to no token, so it goes by KL divergence."""
    if language := quality.get("language_model"):
        return decibels(_KL_AT_ZERO_DB, max(language["kl_divergence"], 0))
    return quality["sqnr"]


def _is_distribution(output: Any) -> bool:
    if not isinstance(output, np.ndarray) or output.dtype.kind != "f" or output.ndim < 2:
        return False
    return bool((output >= 0).all()) and np.allclose(output.sum(-1, np.float32), 1, atol=1e-2)
