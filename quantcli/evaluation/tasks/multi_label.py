"""Labels that each hold or not by themselves, of a sample or of each of its frames.

The score is the F1 of the labels that are on. The many that are off in both models earn nothing.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from quantcli.arrays import Array
from quantcli.evaluation.interval import ErrorRate
from quantcli.evaluation.parts import Measure, PartScore
from quantcli.evaluation.tasks.classification import (
    CLASSIFIERS,
    FEWEST_RARE_ANSWERS,
    Classification,
)
from quantcli.evaluation.tasks.evidence import FORCED, Evidence, is_unit
from quantcli.evaluation.tasks.logits import (
    as_log_odds,
    at_most_ruined,
    chance_of_change,
    is_distribution,
    sigmoid,
)
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.views import View, enlarged, picture

_NAMES = re.compile("prob|label|tag|class", re.IGNORECASE)
_WAVERING = 0.1  # in log odds: a label that ends this near the threshold has not changed
_CLOSE_CALL = 0.25  # in log odds
_MOST_UNDECIDED = 0.2  # the share of probabilities between 0.3 and 0.7
_MOSTLY_OFF = 0.7  # the share of logits below 0
_MOST_SHOWN = 12
# Their user may have another threshold, or none.
_PROBABILITIES = Measure("of the probabilities' spread kept", good=80, broken=50, counted=False)
_WORST_LABEL = Measure("of the worst label kept", good=50, broken=0)


class _Labels(NamedTuple):
    on: Array  # in the float model: a row of sample and label for each, sparse as they are
    is_lost: Array  # for each row
    added: int


@dataclass(frozen=True)
class MultiLabel(Task):
    probabilities: bool = False
    names: Mapping[int, str] = field(default_factory=dict)
    declared: bool = True  # by the user or the config, and not only by the look of its values

    name = "multi-label"
    measure = "labels kept (F1)"
    good = 97
    broken = 80
    least_samples = 4  # each may be a long sequence; if not, the interval asks for more
    samples_wanted = 300

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        names = {} if evidence.taken else evidence.class_names
        declared = evidence.forced or evidence.problem_type == "multi_label_classification"
        for name, array in sorted(evidence.arrays(), key=lambda item: "hidden" in item[0]):
            if not array.ndim or not array.size:
                continue
            rows = evidence.rows(name)
            if declared:
                basis = FORCED if evidence.forced else "its config says so"
                return cls((name,), basis, is_unit(rows), names)
            if not _are_probabilities(evidence, name, array):
                continue
            is_decided = (np.abs(rows - 0.5) < 0.2).mean() < _MOST_UNDECIDED
            if (rows > 0.5).any() and (is_decided or _NAMES.search(name)):
                basis = "it gives each label a probability of its own"
                return cls((name,), basis, probabilities=True, names=names, declared=False)
        return None

    @property
    def measure_of_values(self) -> Measure | None:
        return None if self.declared else _PROBABILITIES

    def score(self, run: Run) -> Scored:
        wanted, found = self._log_odds(run)
        # Comparisons are turned so that NaN is an error.
        lost = (wanted > 0) & ~(found > -_WAVERING)
        added = (wanted <= 0) & ~(found <= _WAVERING)
        errors = (lost | added).sum((1, 2))
        totals = ((wanted > 0).astype(int) + ~(found <= 0)).sum((1, 2))
        chances = sigmoid(wanted).astype(np.float64)
        signal = float(np.square(chances).sum())
        noise = at_most_ruined(float(np.square(sigmoid(found) - chances).sum()), signal)
        # Only the part of a move that is beyond wavering can change a label.
        moved = found - (found - wanted).clip(-_WAVERING, _WAVERING) / 2
        expected = float(chance_of_change(wanted, moved, _CLOSE_CALL).sum())
        kept = _Labels(np.argwhere(wanted > 0)[:, ::2], lost[wanted > 0], int(added.sum()))
        return Scored(errors, totals, noise, signal, kept, expected)

    def further_parts(self, scored: Sequence[Scored]) -> list[PartScore]:
        """One label of many can be lost whole with little harm to the score."""
        labels = np.concatenate([batch.kept.on[:, 1] for batch in scored])
        counts = np.bincount(labels)
        if counts.max(initial=0) < FEWEST_RARE_ANSWERS:
            return []
        lost = np.bincount(labels, np.concatenate([batch.kept.is_lost for batch in scored]))
        worst = np.where(counts >= FEWEST_RARE_ANSWERS, lost / np.maximum(counts, 1), -1).argmax()
        errors = []
        totals = []
        for batch in scored:
            samples, own_labels = batch.kept.on.T
            is_worst = own_labels == worst
            errors.append(np.bincount(samples, is_worst & batch.kept.is_lost, len(batch.errors)))
            totals.append(np.bincount(samples, is_worst, len(batch.errors)))
        rate = ErrorRate.of(np.concatenate(errors), np.concatenate(totals), counted=True)
        return [PartScore(self.claims, _WORST_LABEL, rate, "possible")]

    def details(self, scored: Sequence[Scored]) -> dict[str, float]:
        return {
            "labels from the float model": sum(len(batch.kept.on) for batch in scored),
            "labels lost": sum(int(batch.kept.is_lost.sum()) for batch in scored),
            "labels added": sum(batch.kept.added for batch in scored),
        }

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        wanted, found = (sigmoid(side[sample]) for side in self._log_odds(run))
        if len(wanted) > 1:
            return _timeline(wanted), _timeline(found)
        highest = np.fmax(wanted[0], found[0])
        shown = np.argsort(-highest)[: np.clip((highest > 0.5).sum(), 1, _MOST_SHOWN)]

        def view(chances: Array) -> View:
            return View(", ".join(f"{self.names.get(k, k)} {chances[k]:.1%}" for k in shown))

        return view(wanted[0]), view(found[0])

    def _log_odds(self, run: Run) -> list[Array]:
        """Each side as [samples, frames, labels], with padding turned off."""
        sides = []
        for output in run.pair(self.outputs[0]):
            labels = output.shape[-1] if output.ndim > 1 else 1
            scores = as_log_odds(output.reshape(len(output), -1, labels), self.probabilities)
            real = run.real(self.outputs[0], scores.shape[:2])
            sides.append(np.where(real[..., None], scores, -np.inf))
        return sides


@dataclass(frozen=True)
class PossibleLabels(MultiLabel):
    """The same reading of an output that may well be something else, so it asks for less."""

    measure = "labels kept (F1), if several may hold at once"
    good = 80
    broken = 40
    role = "possible"

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        """Labels may be so rare that the first batches have none."""
        for name, array in evidence.arrays():
            if _are_probabilities(evidence, name, array) and (array < 0.3).mean() > _MOSTLY_OFF:
                return cls((name,), "", probabilities=True)
        return None

    @classmethod
    def beside(cls, task: Task, evidence: Evidence) -> Self | None:
        if not isinstance(task, Classification) or task.probabilities:
            return None
        is_settled = evidence.forced or evidence.has_labels or evidence.problem_type
        if is_settled or not _look_independent(evidence.rows(task.outputs[0])):
            return None
        if evidence.describes(
            CLASSIFIERS
        ):  # so unlikely that it is worth a word only if it decides
            return cls(task.outputs, "", names=task.names)
        basis = (
            f"{task.outputs[0]!r} may hold rival classes or several labels at once, so both were "
            "judged (--task classification or multi-label settles it)"
        )
        return cls(task.outputs, basis, names=task.names)


def _look_independent(logits: Array) -> bool:
    """Whether rows of logits are as a tagger's: mostly well below 0, and not log probabilities."""
    if logits.dtype.kind != "f" or logits.shape[1] < 3 or is_distribution(np.exp(logits)):
        return False
    return bool((logits < 0).mean() >= _MOSTLY_OFF and np.median(logits) < -1)


def _are_probabilities(evidence: Evidence, name: str, array: Array) -> bool:
    """Each by itself. One of a sample is a classifier's, and a map of them is a mask."""
    if array.ndim < 2 or not array.size or array[0].size < 2:
        return False
    if sum(size > 1 for size in array.shape[1:]) > 2 or (evidence.image and array.ndim > 2):
        return False
    rows = evidence.rows(name)
    if not is_unit(rows) or (rows.shape[1] > 1 and is_distribution(rows)):
        return False
    return bool({"Sigmoid", "If"} & evidence.ending(name))  # an If hides how its branches end


def _timeline(chances: Array) -> View:
    """Frames run left to right, and labels upwards."""
    rows = np.repeat(chances.T[::-1], max(1, len(chances) // 4 // chances.shape[1]), 0)
    return View(f"{(chances > 0.5).sum()} on", enlarged(picture(rows[None], limits=(0, 1))))
