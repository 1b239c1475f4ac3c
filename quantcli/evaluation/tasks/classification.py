"""Classification: the share of samples, or of tokens, with the same top-1 class."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.evaluation.tasks.evidence import Evidence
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
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.views import View

_NAMES = re.compile("logit|prob|class|label|softmax", re.IGNORECASE)
_TEMPERATURE = 4
_STANDS_OUT = 1.5  # times the largest of that many normal draws, sqrt(2 ln n) deviations
_FEWEST_TO_STAND_OUT = 50


@dataclass(frozen=True)
class Classification(Task):
    probabilities: bool = False
    per_token: bool = False
    names: Mapping[int, str] = field(default_factory=dict)

    name = "classification"
    measure = "same top-1"
    good, broken, samples_wanted = 98, 80, 300
    has_top1 = True

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        chosen = {
            name: array
            for name, array in evidence.arrays("iu")
            if {"ArgMax", "TopK"} & evidence.ending(name) and array.squeeze().ndim <= 2
        }
        for name, array in evidence.arrays():
            if evidence.last(name) != "TopK" and (basis := _basis(evidence, name, array)):
                binary = array.ndim == 1 or array.shape[1:] == (1,)
                rows = evidence.rows(name) if array.ndim <= 3 else array.reshape(len(array), -1)
                probabilities = (
                    evidence.last(name) == "Sigmoid" if binary else is_distribution(rows)
                )
                per_token = array.ndim == 3 and array.shape[2] > 1
                return cls((name, *chosen), basis, probabilities, per_token, evidence.class_names)
        for name, array in evidence.arrays("iu"):
            top_k = evidence.last(name) == "TopK" and array.ndim == 2
            if top_k or (array.shape[1:] in ((), (1,)) and (name in chosen or evidence.forced)):
                return cls((name,), "it gives class numbers", names=evidence.class_names)
        return None

    def on_scores(self, model: ir.Model) -> Self:
        name, axis, probabilities = chosen_from(model, self.outputs[0]) or ("", 0, False)
        if axis not in (1, -1):
            return self
        return replace(self, outputs=(name, *self.outputs), probabilities=probabilities)

    def score(self, run: Run) -> Scored:
        wanted, found = map(self._scores, run.pair(self.outputs[0]))
        real = run.real(self.outputs[0], wanted.shape[:2])
        errors = ((self._choices(wanted) != self._choices(found)) & real).sum(1)
        if wanted.dtype.kind != "f":  # changed choices grow with the noise's amplitude
            return Scored(errors, real.sum(1), errors.sum() ** 2 / real.sum(), real.sum())
        ours, theirs = (as_logits(side[real], self.probabilities) for side in (wanted, found))
        noise, signal = logit_noise(ours, theirs, _TEMPERATURE)
        return Scored(errors, real.sum(1), noise, signal, margins(ours, theirs))

    def expected_score(self, scored: Sequence[Scored]) -> float | None:
        """Few samples show few changed answers, or none, so each counts by its chance to change."""
        if scored[0].kept is not None:
            before, after = np.concatenate([s.kept for s in scored], 1)
            if (width := float(np.median(before)) / 4) > 0:
                return 100 * (1 - float(chance_of_change(before, after, width).mean()))
        return super().expected_score(scored)

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        def view(output: Array) -> View:
            scores = self._scores(output)[sample]
            if self.per_token or scores.dtype.kind != "f":
                return View(" ".join(self.names.get(k, str(k)) for k in self._choices(scores)))
            chances = softmax(as_logits(scores[0], self.probabilities))
            best = np.argsort(-chances)[:3]
            return View(", ".join(f"{self.names.get(k, k)} {chances[k]:.1%}" for k in best))

        wanted, found = map(view, run.pair(self.outputs[0]))
        return wanted, found

    def _scores(self, output: Array) -> Array:
        """As [samples, positions, classes]."""
        output = np.atleast_1d(output)
        scores = output if self.per_token else output.reshape(len(output), 1, -1)
        binary = scores.shape[-1] == 1 and scores.dtype.kind == "f"
        return two_classes(scores, self.probabilities) if binary else scores

    def _choices(self, scores: Array) -> Array:
        return choices(scores) if scores.dtype.kind == "f" else scores[..., 0]


def _basis(evidence: Evidence, name: str, array: Array) -> str | None:
    ids = evidence.batches[0].get(evidence.ids or "")
    per_token = array.ndim == 3 and (
        evidence.forced or getattr(ids, "shape", ()) == array.shape[:2]
    )
    if not array.ndim or not array.size or (math.prod(array.shape[2:]) > 1 and not per_token):
        return None
    last, classes = evidence.last(name), array.shape[-1] if per_token else array[0].size
    if evidence.forced:
        return "--task says so"
    if classes == 1:
        return "it ends in one Sigmoid" if last == "Sigmoid" else None
    if last == "Sigmoid" or evidence.config.get("problem_type") not in (
        None,
        "single_label_classification",
    ):
        return None  # several labels may hold at once
    if evidence.describes("Classification|QuestionAnswering|MultipleChoice|classify"):
        return "its config or metadata says so"
    if last in ("Softmax", "LogSoftmax", "ZipMap"):
        return "it ends in a Softmax"
    if _NAMES.search(name):
        return f"its output is called {name!r}"
    if evidence.has_labels:
        return "--labels was given"
    rows = array.reshape(-1, classes) if array.ndim > 2 else evidence.rows(name)
    lead = (rows.max(1) - rows.mean(1)) / np.maximum(rows.std(1), 1e-30)
    peaked = np.median(lead) > _STANDS_OUT * math.sqrt(2 * math.log(classes))
    if (
        last in ("Gemm", "Conv", "Add")
        and classes >= _FEWEST_TO_STAND_OUT
        and peaked
        and evidence.image
    ):
        return "one of an image's scores stands far above the rest"
    return None
