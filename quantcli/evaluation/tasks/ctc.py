"""CTC, for speech and lines of text: the error rate of the greedily decoded text."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple, Self

import numpy as np

from quantcli.arrays import Array, sample_count
from quantcli.evaluation.parts import Measure, PartScore
from quantcli.evaluation.tasks.evidence import FORCED, Evidence
from quantcli.evaluation.tasks.logits import (
    as_logits,
    chance_of_change,
    choices,
    is_distribution,
    logit_noise,
    margins,
    softmax,
)
from quantcli.evaluation.tasks.task import Run, Scored, Task, rate_of
from quantcli.evaluation.views import View, spelled, with_changes

_TEMPERATURE = 2
# In logits. Frames lie ever denser further out, so a wider step counts too many.
_CLOSE_CALL = 0.25
_FEWEST_CLASSES = 8
_LEAST_BLANK_SHARE = 0.3
_LEAST_CONFIDENCE = 0.8
# The text says nothing of when each class holds, which is the answer if frames are classified.
_FRAMES = Measure("same class, in frames that are not blank", good=80, broken=40)


class _Decoded(NamedTuple):
    pairs: list[tuple[list[int], list[int]]]  # each sample's symbols, from both models
    frames: Scored


@dataclass(frozen=True)
class Ctc(Task):
    blank: int = 0
    probabilities: bool = False
    time_first: bool = False
    vocabulary: Mapping[int, str] = field(default_factory=dict)
    declared: bool = True  # by the user or the model's files, and not only by its outputs

    name = "ctc"
    measure = "characters of the decoded text kept"
    good = 99.5  # 0.5% of characters is about 2% of words
    broken = 90
    samples_wanted = 100
    has_top1 = True

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        has_characters = "character" in evidence.model.metadata_props and not evidence.taken
        is_described = evidence.describes("ForCTC") or has_characters
        for name, array in evidence.arrays():
            if array.ndim != 3 or not array.size or (evidence.ids and not evidence.forced):
                continue
            rows = evidence.rows(name)
            probabilities = is_distribution(rows)
            wins = np.bincount(rows.argmax(1), minlength=rows.shape[1]) / len(rows)
            blank = 0 if wins[0] >= wins[-1] else rows.shape[1] - 1
            is_sure = softmax(as_logits(rows, probabilities)).max(1).mean() > _LEAST_CONFIDENCE
            has_blank = rows.shape[1] >= _FEWEST_CLASSES and _LEAST_BLANK_SHARE < wins[blank] < 1
            if is_described:
                basis = "its config or metadata says so"
                if evidence.config.pad_token_id is not None:
                    blank = evidence.config.pad_token_id
            elif evidence.forced:
                basis = FORCED
            elif is_sure and has_blank:
                basis = f"it scores each frame, and class {blank} acts as a blank"
            else:
                continue
            samples = sample_count(evidence.batches[0])
            return cls(
                (name,),
                basis,
                blank=blank,
                probabilities=probabilities,
                time_first=array.shape[0] != samples and array.shape[1] == samples,
                vocabulary=evidence.vocabulary(),
                declared=is_described or evidence.forced,
            )
        return None

    def score(self, run: Run) -> Scored:
        wanted, found = map(self._by_sample, run.pair(self.outputs[0]))
        before = choices(wanted)
        after = choices(found)
        pairs = list(zip(self._decoded(before), self._decoded(after), strict=True))
        errors = np.array([edit_distance(*pair) for pair in pairs])
        totals = np.array([len(symbols) for symbols, _ in pairs])
        ours = as_logits(wanted.reshape(-1, wanted.shape[-1]), self.probabilities)
        theirs = as_logits(found.reshape(-1, found.shape[-1]), self.probabilities)
        noise, signal = logit_noise(ours, theirs, _TEMPERATURE)
        in_use = (before != self.blank) | (after != self.blank)
        kept = _Decoded(pairs, Scored((before != after).sum(1), in_use.sum(1)))
        return Scored(errors, totals, noise, signal, kept, _expected_edits(ours, theirs))

    def further_parts(self, scored: Sequence[Scored]) -> list[PartScore]:
        if self.declared:
            return []
        rate = rate_of([batch.kept.frames for batch in scored], counted=True)
        return [PartScore(self.claims, _FRAMES, rate, "possible")]

    def details(self, scored: Sequence[Scored]) -> dict[str, float]:
        """Both go by words, so that they agree where only the spaces between words differ."""
        pairs = [pair for batch in scored for pair in batch.kept.pairs]
        words = [(self.text(ours).split(), self.text(theirs).split()) for ours, theirs in pairs]
        details = {"percent of texts the same": 100 * fmean(a == b for a, b in words)}
        if self.vocabulary and (rate := error_percent(words)) is not None:
            details["word error rate against float"] = rate
        return details

    def against(self, scored: Sequence[Scored], truths: Sequence[str]) -> dict[str, float]:
        """Each model's character error rate on the true texts, whatever their letter case."""
        details = {}
        for side, name in enumerate(("of the float model", "against the labels")):
            texts = (self.text(pair[side]) for batch in scored for pair in batch.kept.pairs)
            pairs = [(a.casefold(), b.casefold()) for a, b in zip(truths, texts, strict=True)]
            details[f"character error rate {name}"] = error_percent(pairs) or 0
        return details

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        sides = (choices(self._by_sample(side)) for side in run.pair(self.outputs[0]))
        wanted, found = (self.text(self._decoded(frames)[sample]) for frames in sides)
        return with_changes(wanted, found)

    def text(self, tokens: Sequence[int]) -> str:
        text = spelled(tokens, self.vocabulary)
        return text if " " in self.vocabulary.values() else text.replace("|", " ").strip()

    def _by_sample(self, scores: Array) -> Array:
        return scores.swapaxes(0, 1) if self.time_first else scores

    def _decoded(self, frames: Array) -> list[list[int]]:
        runs = (itertools.groupby(row) for row in frames.tolist())
        return [[symbol for symbol, _ in row if symbol != self.blank] for row in runs]


def edit_distance(wanted: Sequence[Any], found: Sequence[Any]) -> int:
    """Levenshtein's: the fewest substitutions, insertions and deletions."""
    places = np.arange(len(found) + 1)
    others = np.array(list(found), object)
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
    before = np.roll(best, 1)
    after = np.roll(best, -1)
    harmless = ((before == best) & (after == second)) | ((before == second) & (after == best))
    lead, new_lead = margins(wanted, found)
    return float(chance_of_change(lead, new_lead, _CLOSE_CALL)[~harmless].sum())
