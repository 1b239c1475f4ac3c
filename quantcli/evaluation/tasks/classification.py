"""Classification: the share of samples, or of tokens, with the same top-1 class."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.evaluation.interval import ErrorRate
from quantcli.evaluation.parts import Claim, Measure, PartScore, Role
from quantcli.evaluation.tasks.evidence import FORCED, Evidence
from quantcli.evaluation.tasks.logits import (
    as_logits,
    chance_of_change,
    choices,
    chosen_from,
    is_distribution,
    logit_noise,
    margins,
    softmax,
    two_classes,
)
from quantcli.evaluation.tasks.task import Run, Scored, Task, rate_of
from quantcli.evaluation.views import View

_NAMES = re.compile("logit|prob|class|label|softmax", re.IGNORECASE)
CLASSIFIERS = "Classification|MultipleChoice|classify"  # as configs and metadata name them
_TEMPERATURE = 4
_STANDS_OUT = 1.5  # times the largest of that many normal draws, sqrt(2 ln n) deviations
_FEWEST_TO_STAND_OUT = 50

# Where one class has this share of the answers, always giving it would score well.
_COMMON_SHARE = 0.9
FEWEST_RARE_ANSWERS = 10
_RARE_ANSWERS = Measure("answers kept, of all but the commonest class", good=90, broken=60)
_WORST_CLASS = Measure("of the worst class's answers kept", good=50, broken=0)
_CONFIDENCE = Measure("of the top class's probability kept", good=85, broken=0, counted=False)
_TOP_K = Measure("of the listed classes kept", good=80, broken=50)
_LEADS = Measure("of the spread in the commonest class's lead kept", 75, 0, counted=False)


class _Answers(NamedTuple):
    """For each real position of a batch."""

    sample: Array
    wanted: Array
    found: Array
    margins: Array | None  # as logits.margins gives them; None if the model gives only its choice
    runners_up: Scored | None = None  # of a model that lists its best classes
    confidence: Scored | None = None  # of a model that gives probabilities


@dataclass(frozen=True)
class Classification(Task):
    probabilities: bool = False
    per_token: bool = False
    names: Mapping[int, str] = field(default_factory=dict)
    is_first: bool = True  # class numbers that follow another output are as a rule its ArgMax

    name = "classification"
    measure = "same top-1"
    good = 98
    broken = 80
    least_samples = 16
    samples_wanted = 300
    has_top1 = True

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        names = {} if evidence.taken else evidence.class_names
        for name, array in evidence.arrays():
            basis = evidence.last(name) != "TopK" and basis_for_classes(evidence, name, array)
            if not basis:
                continue
            if array.ndim == 1 or array.shape[1:] == (1,):
                probabilities = evidence.last(name) == "Sigmoid"
            else:
                probabilities = is_distribution(evidence.rows(name, -1 if array.ndim <= 3 else 1))
            per_token = array.ndim == 3 and array.shape[2] > 1
            return cls((name,), basis, probabilities, per_token, names)
        for name, array in evidence.arrays("iu"):
            chosen = evidence.forced or bool({"ArgMax", "TopK"} & evidence.ending(name))
            top_k = evidence.last(name) == "TopK" and array.ndim == 2
            if top_k or (chosen and array.shape[1:] in ((), (1,))):
                return cls(
                    (name,), "it gives class numbers", names=names, is_first=not evidence.taken
                )
        return None

    @property
    def claims(self) -> tuple[Claim, ...]:
        return (Claim(self.outputs[0]),)

    def on_scores(self, model: ir.Model) -> Self:
        source = chosen_from(model, self.outputs[0])
        if source is None or source.axis not in (1, -1):
            return self
        outputs = (source.scores, *self.outputs)
        return replace(self, outputs=outputs, probabilities=source.probabilities)

    def score(self, run: Run) -> Scored:
        wanted, found = map(self._scores, run.pair(self.outputs[0]))
        real = run.real(self.outputs[0], wanted.shape[:2])
        before = _choices(wanted)
        after = _choices(found)
        errors = ((before != after) & real).sum(1)
        answers = _Answers(np.nonzero(real)[0], before[real], after[real], None)
        if wanted.dtype.kind != "f" and wanted.shape[-1] > 1:
            is_listed = (wanted[..., None] == found[..., None, :]).any(-1)
            lost = Scored((~is_listed).sum((1, 2)), np.full(len(wanted), wanted[0].size))
            answers = answers._replace(runners_up=lost)
        if wanted.dtype.kind != "f":  # changed choices grow with the noise's amplitude
            return Scored(errors, real.sum(1), errors.sum() ** 2 / real.sum(), real.sum(), answers)
        ours = as_logits(wanted[real], self.probabilities)
        theirs = as_logits(found[real], self.probabilities)
        noise, signal = logit_noise(ours, theirs, _TEMPERATURE)
        answers = answers._replace(margins=margins(ours, theirs))
        if self.probabilities:
            moved = np.fmin(np.abs(found.max(-1) - wanted.max(-1)), 1) * real
            answers = answers._replace(confidence=Scored(moved.sum(1), real.sum(1)))
        return Scored(errors, real.sum(1), noise, signal, answers)

    def further_parts(self, scored: Sequence[Scored]) -> list[PartScore]:
        answers = _joined(scored)
        parts = self._beyond_the_commonest(answers) + self._worst_class(answers)
        if scored[0].kept.confidence is not None:
            rate = rate_of([batch.kept.confidence for batch in scored], counted=False)
            parts.append(PartScore(self.claims, _CONFIDENCE, rate))
        if scored[0].kept.runners_up is not None:
            rate = rate_of([batch.kept.runners_up for batch in scored], counted=True)
            parts.append(PartScore(self.claims, _TOP_K, rate, "possible"))
        return parts

    def _worst_class(self, answers: _Answers) -> list[PartScore]:
        """A rare class can be lost whole with little harm to the score."""
        _, classes, counts = np.unique(answers.wanted, return_inverse=True, return_counts=True)
        if counts.max(initial=0) < FEWEST_RARE_ANSWERS:
            return []
        changed = answers.wanted != answers.found
        lost = np.bincount(classes, changed) / counts
        is_worst = classes == np.where(counts >= FEWEST_RARE_ANSWERS, lost, -1).argmax()
        errors = np.bincount(answers.sample, is_worst & changed)
        rate = ErrorRate.of(errors, np.bincount(answers.sample, is_worst), counted=True)
        return [PartScore(self.claims, _WORST_CLASS, rate, "possible")]

    def _beyond_the_commonest(self, answers: _Answers) -> list[PartScore]:
        """If nearly every answer is one class: the others, or failing those, that class's lead."""
        classes, counts = np.unique(answers.wanted, return_counts=True)
        if len(answers.wanted) < self.least_samples or counts.max() < _COMMON_SHARE * counts.sum():
            return []
        rare_before = answers.wanted != classes[counts.argmax()]
        rare_after = answers.found != classes[counts.argmax()]
        if answers.margins is None or rare_before.sum() >= FEWEST_RARE_ANSWERS:
            rare = rare_before.astype(int) + rare_after
            errors = np.bincount(answers.sample, rare * (answers.wanted != answers.found))
            rate = ErrorRate.of(errors, np.bincount(answers.sample, rare), counted=True)
            role: Role = "required" if self.is_first else "possible"
            return [PartScore(self.claims, _RARE_ANSWERS, rate, role)]
        before, after = answers.margins * np.where(rare_before, -1.0, 1.0)
        noise = np.bincount(answers.sample, np.square(after - before))
        rate = ErrorRate.of_energies(noise, np.bincount(answers.sample) * before.var())
        return [PartScore(self.claims, _LEADS, rate, "stand-in")]

    def expected_score(self, scored: Sequence[Scored]) -> float | None:
        """Few samples show few changed answers, or none, so each counts by its chance to change."""
        leads = _joined(scored).margins
        if leads is not None:
            before, after = leads
            if (width := float(np.median(before)) / 4) > 0:
                return 100 * (1 - float(chance_of_change(before, after, width).mean()))
        return super().expected_score(scored)

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        def view(output: Array) -> View:
            scores = self._scores(output)[sample]
            if self.per_token or scores.dtype.kind != "f":
                return View(" ".join(self.names.get(k, str(k)) for k in _choices(scores)))
            chances = softmax(as_logits(scores[0], self.probabilities))
            best = np.argsort(-chances)[:3]
            return View(", ".join(f"{self.names.get(k, k)} {chances[k]:.1%}" for k in best))

        wanted, found = run.pair(self.outputs[0])
        return view(wanted), view(found)

    def _scores(self, output: Array) -> Array:
        """As [samples, positions, classes]."""
        output = np.atleast_1d(output)
        scores = output if self.per_token else output.reshape(len(output), 1, -1)
        binary = scores.shape[-1] == 1 and scores.dtype.kind == "f"
        return two_classes(scores, self.probabilities) if binary else scores


def _choices(scores: Array) -> Array:
    return choices(scores) if scores.dtype.kind == "f" else scores[..., 0]


def _joined(scored: Sequence[Scored]) -> _Answers:
    """As one batch."""
    batches: list[_Answers] = [batch.kept for batch in scored]
    starts = np.cumsum([0] + [len(batch.errors) for batch in scored[:-1]])
    leads = [batch.margins for batch in batches if batch.margins is not None]
    return _Answers(
        np.concatenate([b.sample + start for b, start in zip(batches, starts, strict=True)]),
        np.concatenate([batch.wanted for batch in batches]),
        np.concatenate([batch.found for batch in batches]),
        np.concatenate(leads, 1) if leads else None,
    )


def basis_for_classes(evidence: Evidence, name: str, array: Array) -> str | None:
    """Why an output is taken for the scores of rival classes."""
    per_token = array.ndim == 3 and (evidence.forced or evidence.follows_tokens(array))
    if not array.ndim or not array.size or (math.prod(array.shape[2:]) > 1 and not per_token):
        return None
    last = evidence.last(name)
    classes = array.shape[-1] if per_token else array[0].size
    if evidence.forced:
        return FORCED
    if classes == 1:
        return "it ends in one Sigmoid" if last == "Sigmoid" and array.ndim <= 2 else None
    if last == "Sigmoid" or evidence.problem_type not in (None, "single_label_classification"):
        return None  # several labels may hold at once
    if evidence.describes(CLASSIFIERS) and "hidden" not in name:
        return "its config or metadata says so"
    if last in ("Softmax", "LogSoftmax", "ZipMap"):
        return "it ends in a Softmax"
    if _NAMES.search(name):
        return f"its output is called {name!r}"
    if evidence.has_labels:
        return "--labels was given"
    if evidence.image and last in ("Gemm", "Conv", "Add") and classes >= _FEWEST_TO_STAND_OUT:
        rows = array.reshape(-1, classes) if array.ndim > 2 else evidence.rows(name)
        lead = (rows.max(1) - rows.mean(1)) / np.maximum(rows.std(1), 1e-30)
        if np.median(lead) > _STANDS_OUT * math.sqrt(2 * math.log(classes)):
            return "one of an image's scores stands far above the rest"
    return None
