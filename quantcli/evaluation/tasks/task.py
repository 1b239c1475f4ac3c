"""What every task does: recognise a model, score its answers, and give the search a loss."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array, Batch
from quantcli.evaluation.interval import ErrorRate
from quantcli.evaluation.parts import Claim, Measure, PartScore, Role
from quantcli.evaluation.tasks.evidence import Evidence, as_array
from quantcli.evaluation.views import View
from quantcli.graph.signature import Padding

_TIE_BREAK = 1e-6


@dataclass(frozen=True)
class Run:
    """One batch, with the outputs of the float model and of the model that is judged."""

    batch: Batch
    wanted: Mapping[str, Any]
    found: Mapping[str, Any]
    padding: Padding

    def pair(self, output: str) -> tuple[Array, Array]:
        wanted = as_array(self.wanted[output])
        found = as_array(self.found[output])
        assert wanted is not None and found is not None
        return wanted, found

    def real(self, tensor: str, shape: tuple[int, ...]) -> Array:
        """True at the positions, shaped [samples, sequence], that are not padding."""
        real = self.padding.real(tensor)
        if real is None or real.shape != shape:
            return np.ones(shape, bool)
        return real


@dataclass(frozen=True)
class Scored:
    """What a batch adds. The rate of errors is their sum over that of the totals."""

    errors: Array  # one a sample, or a row a sample with one for each class
    totals: Array
    noise: float = 0  # the smooth loss is the sum of these over that of the signals
    signal: float = 0
    kept: Any = None  # whatever else the task needs of the whole set
    expected: float | None = None  # a smooth count of errors


def rate_of(scored: Sequence[Scored], *, counted: bool) -> ErrorRate | None:
    errors = np.concatenate([batch.errors for batch in scored])
    totals = np.concatenate([batch.totals for batch in scored])
    return ErrorRate.of(errors, totals, counted)


def loss_of(scored: Sequence[Scored]) -> float | None:
    signal = sum(batch.signal for batch in scored)
    return sum(batch.noise for batch in scored) / signal if signal > 0 else None


@dataclass(frozen=True)
class Task:
    """One way to read some of a model's outputs."""

    outputs: tuple[str, ...]
    basis: str  # why the model was taken for this task, as it ends the sentence "..., because"

    name: ClassVar[str]
    measure: ClassVar[str]
    good: ClassVar[float]  # the least score of a good model
    broken: ClassVar[float]  # a score below it is that of a broken one
    least_samples: ClassVar[int] = 8  # fewer cannot show a good model, however well they score
    samples_wanted: ClassVar[int]  # for an interval that tells good from broken with room to spare
    role: ClassVar[Role] = "required"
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

    @property
    def claims(self) -> tuple[Claim, ...]:
        """The channels that it reads. Each claim is tested by damage before it is believed."""
        return tuple(Claim(output) for output in self.outputs)

    @property
    def measure_of_values(self) -> Measure | None:
        """If a user may read the values themselves, how those are judged too."""
        return None

    @classmethod
    def beside(cls, task: "Task", evidence: Evidence) -> Self | None:
        """This reading of `task`'s outputs, if it fits too and nothing says which is meant."""
        return None

    def error_rate(self, scored: Sequence[Scored]) -> ErrorRate | None:
        return rate_of(scored, counted=self.counted)

    def part(self, rate: ErrorRate | None) -> PartScore:
        """The answer that the user acts on."""
        measure = Measure(self.measure, self.good, self.broken, self.counted)
        return PartScore(self.claims, measure, rate, self.role)

    def further_parts(self, scored: Sequence[Scored]) -> list[PartScore]:
        """What else must be kept, since the task's own score could be high without it."""
        return []

    def loss(self, scored: Sequence[Scored]) -> float | None:
        """Noise over signal in what decides the answers. Layers' shares of it about add up."""
        return loss_of(scored)

    def expected_score(self, scored: Sequence[Scored]) -> float | None:
        """The best guess at the score on other samples, for the search."""
        total = float(sum(batch.totals.sum() for batch in scored))
        if scored[0].expected is not None and total:
            expected = sum(batch.expected or 0 for batch in scored)
            return max(0, 100 * (1 - expected / total))
        rate = self.error_rate(scored)
        return rate.score if rate else None

    def details(self, scored: Sequence[Scored]) -> dict[str, float]:
        """Further figures, by their names in words."""
        return {}

    def badness(self, scored: Scored) -> Array:
        """Of each sample, for choosing the worst to show. The loss orders those with no errors."""
        errors = scored.errors.reshape(len(scored.errors), -1).sum(1)
        totals = scored.totals.reshape(len(scored.totals), -1).sum(1)
        tie_break = _TIE_BREAK * min(scored.noise / (scored.signal or 1), 1)
        return np.nan_to_num(errors / np.where(totals > 0, totals, 1) + tie_break)

    def on_scores(self, model: ir.Model) -> Self:
        """Where the model gives only its choice, the same task on the scores that it chose by."""
        return self
