"""What every task does: recognise a model, score its answers, and give the search a loss."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array, Batch
from quantcli.evaluation.interval import ErrorRate
from quantcli.evaluation.tasks.evidence import Evidence, as_array
from quantcli.evaluation.views import View
from quantcli.graph.signature import Padding


@dataclass(frozen=True)
class Run:
    """One batch, with the outputs of the float model and of the model that is judged."""

    batch: Batch
    wanted: Mapping[str, Any]
    found: Mapping[str, Any]
    padding: Padding

    def pair(self, output: str) -> tuple[Array, Array]:
        wanted, found = (as_array(side[output]) for side in (self.wanted, self.found))
        assert wanted is not None and found is not None
        return wanted, found

    def real(self, output: str, shape: tuple[int, ...]) -> Array:
        """True at the positions, shaped [samples, sequence], that are not padding."""
        real = self.padding.real(output)
        return real if real is not None and real.shape == shape else np.ones(shape, bool)


@dataclass(frozen=True)
class Scored:
    """What a batch adds. The rate of errors is their sum over that of the totals."""

    errors: Array  # one a sample, or a row a sample with one for each class
    totals: Array
    noise: float  # the smooth loss is the sum of these over that of the signals
    signal: float
    kept: Any = None  # whatever else the task needs of the whole set
    expected: float | None = None  # a smooth count of errors


@dataclass(frozen=True)
class Task:
    outputs: tuple[str, ...]  # those that it judges
    basis: str  # why the model was taken for this task, as it ends the sentence "..., because"

    name: ClassVar[str]
    measure: ClassVar[str]
    good: ClassVar[float]  # the least score of a good model
    broken: ClassVar[float]  # a score below it is that of a broken one
    samples_wanted: ClassVar[int]  # for an interval that tells those apart with room to spare
    counted: ClassVar[bool] = True  # its errors are changed answers, and not distances
    linear: ClassVar[bool] = False  # its errors grow as the loss does, and not as its root
    has_top1: ClassVar[bool] = False  # along its outputs' last axis
    needs_same_shapes: ClassVar[bool] = True

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        raise NotImplementedError

    def score(self, run: Run) -> Scored:
        raise NotImplementedError

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        """One sample's answer from the float model, and from the other."""
        raise NotImplementedError

    def error_rate(self, scored: Sequence[Scored]) -> ErrorRate | None:
        errors, totals = zip(*((s.errors, s.totals) for s in scored), strict=True)
        return ErrorRate.of(np.concatenate(errors), np.concatenate(totals), self.counted)

    def loss(self, scored: Sequence[Scored]) -> float | None:
        """Noise over signal in what decides the answers. Layers' shares of it about add up."""
        signal = sum(s.signal for s in scored)
        return sum(s.noise for s in scored) / signal if signal > 0 else None

    def expected_score(self, scored: Sequence[Scored]) -> float | None:
        """The best guess at the score on other samples, for the search."""
        total = sum(s.totals.sum() for s in scored)
        if scored[0].expected is not None and total:
            return max(0, 100 * (1 - sum(s.expected or 0 for s in scored) / float(total)))
        rate = self.error_rate(scored)
        return rate.score if rate else None

    def details(self, scored: Sequence[Scored]) -> dict[str, float]:
        """Further figures, by their names in words."""
        return {}

    def objection(self, scored: Sequence[Scored]) -> str | None:
        """Why the model is not good, whatever its score."""
        return None

    def on_scores(self, model: ir.Model) -> Self:
        """Where the model gives only its choice, the same task on the scores that it chose by."""
        return self
