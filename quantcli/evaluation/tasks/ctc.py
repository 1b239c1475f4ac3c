"""CTC, for speech and lines of text: the error rate of the greedily decoded text."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Self

import numpy as np

from quantcli.arrays import Array, sample_count
from quantcli.evaluation.tasks.evidence import Evidence
from quantcli.evaluation.tasks.logits import (
    as_logits,
    chance_of_change,
    choices,
    is_distribution,
    logit_noise,
    margins,
    softmax,
)
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.views import View, spelled

_TEMPERATURE = 2
_CLOSE_CALL = (
    0.25  # in logits. Frames lie ever denser further out, so a wider step counts too many.
)
_FEWEST_CLASSES, _BLANK_FRAMES, _CONFIDENCE = 8, 0.3, 0.8


@dataclass(frozen=True)
class Ctc(Task):
    blank: int = 0
    probabilities: bool = False
    time_first: bool = False
    vocabulary: Mapping[int, str] = field(default_factory=dict)

    name = "ctc"
    measure = "characters of the decoded text kept"
    good, broken, samples_wanted = 99.5, 90, 100  # 0.5% of characters is about 2% of words
    has_top1 = True

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        for name, array in evidence.arrays():
            if array.ndim != 3 or not array.size or (evidence.ids and not evidence.forced):
                continue
            rows = evidence.rows(name)
            probabilities = is_distribution(rows)
            wins = np.bincount(rows.argmax(1), minlength=rows.shape[1]) / len(rows)
            blank = 0 if wins[0] >= wins[-1] else rows.shape[1] - 1
            sure = softmax(as_logits(rows, probabilities)).max(1).mean() > _CONFIDENCE
            if evidence.describes("ForCTC") or "character" in evidence.model.metadata_props:
                basis, declared = (
                    "its config or metadata says so",
                    evidence.config.get("pad_token_id"),
                )
                blank = declared if isinstance(declared, int) else blank
            elif evidence.forced:
                basis = "--task says so"
            elif sure and rows.shape[1] >= _FEWEST_CLASSES and _BLANK_FRAMES < wins[blank] < 1:
                basis = f"it scores each frame, and class {blank} acts as a blank"
            else:
                continue
            samples = sample_count(evidence.batches[0])
            time_first = array.shape[0] != samples and array.shape[1] == samples
            return cls((name,), basis, blank, probabilities, time_first, evidence.vocabulary())
        return None

    def score(self, run: Run) -> Scored:
        outputs = run.pair(self.outputs[0])
        pairs = list(zip(*map(self._decoded, outputs), strict=True))
        errors = np.array([edit_distance(*pair) for pair in pairs])
        frames = (a.swapaxes(0, 1) if self.time_first else a for a in outputs)
        ours, theirs = (as_logits(a.reshape(-1, a.shape[-1]), self.probabilities) for a in frames)
        noise, signal = logit_noise(ours, theirs, _TEMPERATURE)
        totals = np.array([len(wanted) for wanted, _ in pairs])
        return Scored(errors, totals, noise, signal, pairs, _expected_edits(ours, theirs))

    def details(self, scored: Sequence[Scored]) -> dict[str, float]:
        pairs = [pair for s in scored for pair in s.kept]
        details = {"percent of texts the same": 100 * fmean(a == b for a, b in pairs)}
        words = [(self.text(a).split(), self.text(b).split()) for a, b in pairs]
        if self.vocabulary and (rate := error_percent(words)) is not None:
            details["word error rate against float"] = rate
        return details

    def against(self, scored: Sequence[Scored], truths: Sequence[str]) -> dict[str, float]:
        """Each model's character error rate on the true texts, whatever their letter case."""
        details = {}
        for side, name in enumerate(("of the float model", "against the labels")):
            texts = (self.text(pair[side]) for s in scored for pair in s.kept)
            pairs = [(a.casefold(), b.casefold()) for a, b in zip(truths, texts, strict=True)]
            details[f"character error rate {name}"] = error_percent(pairs) or 0
        return details

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        wanted, found = (self._decoded(side)[sample] for side in run.pair(self.outputs[0]))
        return View(self.text(wanted)), View(self.text(found))

    def text(self, tokens: Sequence[int]) -> str:
        text = spelled(tokens, self.vocabulary)
        return text if " " in self.vocabulary.values() else text.replace("|", " ").strip()

    def _decoded(self, scores: Array) -> list[list[int]]:
        frames = choices(scores.swapaxes(0, 1) if self.time_first else scores).tolist()
        return [[k for k, _ in itertools.groupby(row) if k != self.blank] for row in frames]


def edit_distance(wanted: Sequence[Any], found: Sequence[Any]) -> int:
    """Levenshtein's: the fewest substitutions, insertions and deletions."""
    places, others = np.arange(len(found) + 1), np.array(list(found), object)
    row = places
    for count, item in enumerate(wanted, 1):
        row = np.append(count, np.minimum(row[1:] + 1, row[:-1] + (others != item)))
        row = np.minimum.accumulate(row - places) + places  # insertions, along the row
    return int(row[-1])


def error_percent(pairs: Sequence[tuple[Sequence[Any], Sequence[Any]]]) -> float | None:
    length = sum(len(wanted) for wanted, _ in pairs)
    return 100 * sum(edit_distance(*pair) for pair in pairs) / length if length else None


def _expected_edits(wanted: Array, found: Array) -> float:
    """Each frame's chance to change, unless that would only move the border between two runs."""
    best = wanted.argmax(1)
    second = np.where(np.arange(wanted.shape[1]) == best[:, None], -np.inf, wanted).argmax(1)
    before, after = np.roll(best, 1), np.roll(best, -1)
    harmless = ((before == best) & (after == second)) | ((before == second) & (after == best))
    lead, new_lead = margins(wanted, found)
    return float(chance_of_change(lead, new_lead, _CLOSE_CALL)[~harmless].sum())
