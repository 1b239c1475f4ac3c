"""Score a candidate by the model's outputs, on batches that no weight was fitted to."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx_ir as ir

from quantcli.config import Config
from quantcli.evaluation.error import Comparison, Metric
from quantcli.evaluation.tally import decibels
from quantcli.graph.load import Source
from quantcli.graph.session import Session
from quantcli.pipeline.shelf import Shelved
from quantcli.record import Quality

_KL_AT_ZERO_DB = 10.0  # so that a language model's score reads like an SQNR


class Judge:
    def __init__(
        self, source: Source, batches: Sequence[Shelved], config: Config, metric: Metric | None
    ) -> None:
        self.batches, self.label = batches, source.path
        self._config, self._metric = config, metric
        session = self.open(source.model)
        self._wanted = [Shelved(session.run(batch.load())) for batch in batches]

    def open(self, model: ir.Model) -> Session:
        """On the CPU, whose kernels the result is for."""
        return Session(model, self.label, threads=self._config.threads)

    def quality(self, model: ir.Model) -> Quality:
        session = self.open(model)
        return self.compare(session.run(batch.load()) for batch in self.batches)

    def compare(self, outputs: Iterable[Mapping[str, Any]]) -> Quality:
        """`outputs` belong to the first batches."""
        comparison = Comparison(self._metric)
        for batch, wanted, found in zip(self.batches, self._wanted, outputs, strict=False):
            comparison.add(batch.load(), wanted.load(), found)
        return comparison.quality()


def score(quality: Quality) -> float | None:
    """In dB. Most of a language model's logits matter to no token, so it goes by KL divergence."""
    if language := quality.get("language_model"):
        return decibels(_KL_AT_ZERO_DB, max(language["kl_divergence"], 0))
    return quality["sqnr"]


def noise(quality: Quality) -> float | None:
    """The score as an amount that adds up over layers."""
    found = score(quality)
    return None if found is None else 10 ** (-found / 10)


def is_worse(quality: Quality, than: Quality) -> bool:
    new, old = score(quality), score(than)
    if new is None or old is None:
        return old is not None or quality.get("metric", 0) < than.get("metric", 0)
    return new < old
