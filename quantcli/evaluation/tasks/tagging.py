"""Tagging, such as named entities: the F1 of whole entities. The O tag earns nothing."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from quantcli.arrays import Array
from quantcli.evaluation.tasks.classification import basis_for_classes
from quantcli.evaluation.tasks.evidence import Evidence
from quantcli.evaluation.tasks.logits import (
    as_logits,
    chance_of_change,
    choices,
    is_distribution,
    logit_noise,
    margins,
)
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.views import Stretch, View, marked

_TAG = re.compile(r"([BIESLU])[-_](.+)")  # of the schemes BIO, BIOES and BILOU
_BEGINS = ("B", "S", "U")
_ENDS = ("E", "L", "S", "U")
_OUTSIDE_SHARE = 0.6  # of the tokens: with no names, a tag this common is taken for O
_TEMPERATURE = 2
_CLOSE_CALL = 0.25  # in logits
_ERRORS_A_CHANGED_TAG = 2  # as a rule, one entity is lost and another is added


@dataclass(frozen=True)
class Tagging(Task):
    outside: int | None = 0  # the tag of tokens in no entity; None if each token is an answer
    probabilities: bool = False
    names: Mapping[int, str] = field(default_factory=dict)
    ids: str | None = None
    vocabulary: Callable[[], Mapping[int, str]] = dict  # read only if samples are shown

    name = "tagging"
    measure = "entities kept (F1)"
    good = 97
    broken = 80
    least_samples = 16
    samples_wanted = 300
    has_top1 = True

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        for name, array in evidence.arrays("fiu"):
            if array.dtype.kind == "f":
                is_tags = array.ndim == 3 and array.shape[2] > 1
                basis = basis_for_classes(evidence, name, array) if is_tags else None
            else:
                chosen = evidence.follows_tokens(array) and evidence.last(name) == "ArgMax"
                is_tags = array.ndim == 2 and array.size > 0 and (chosen or evidence.forced)
                basis = "it gives each token a tag" if is_tags else None
            if not basis:
                continue
            names = {} if evidence.taken else evidence.class_names
            outside = _outside(names, _tags(evidence.real(name, array)))
            if outside is not None or evidence.forced:
                probabilities = array.ndim == 3 and is_distribution(evidence.rows(name))
                words = evidence.vocabulary
                return cls((name,), basis, outside, probabilities, names, evidence.ids, words)
        return None

    def score(self, run: Run) -> Scored:
        wanted, found = run.pair(self.outputs[0])
        real = run.real(self.outputs[0], wanted.shape[:2])
        counts = []
        for before, after, tokens in zip(_tags(wanted), _tags(found), real, strict=True):
            ours = self.entities(before[tokens])
            theirs = self.entities(after[tokens])
            counts.append([len(ours), len(theirs), len(ours - theirs), len(theirs - ours)])
        table = np.array(counts)
        errors = table[:, 2:].sum(1)
        totals = table[:, :2].sum(1)
        if wanted.dtype.kind != "f":  # changed choices grow with the noise's amplitude
            return Scored(errors, totals, errors.sum() ** 2 / real.sum(), real.sum(), table.sum(0))
        before = as_logits(wanted[real], self.probabilities)
        after = as_logits(found[real], self.probabilities)
        noise, signal = logit_noise(before, after, _TEMPERATURE)
        lead, new_lead = margins(before, after)
        changes = float(chance_of_change(lead, new_lead, _CLOSE_CALL).sum())
        return Scored(errors, totals, noise, signal, table.sum(0), _ERRORS_A_CHANGED_TAG * changes)

    def details(self, scored: Sequence[Scored]) -> dict[str, float]:
        entities, _, lost, added = np.sum([batch.kept for batch in scored], 0).tolist()
        return {
            "entities from the float model": entities,
            "entities lost": lost,
            "entities added": added,
        }

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        wanted, found = map(_tags, run.pair(self.outputs[0]))
        real = run.real(self.outputs[0], wanted.shape)[sample]
        ours = self.entities(wanted[sample][real])
        theirs = self.entities(found[sample][real])
        tokens, words = tokens_of(run, self.ids, sample, real, self.vocabulary)
        return marked(tokens, words, ours, theirs), marked(tokens, words, theirs, ours)

    def entities(self, tags: Array) -> set[Stretch]:
        """As conlleval reads them: an I tag begins an entity if none of its kind is open."""
        found: list[Stretch] = []
        is_open = False
        for place in np.flatnonzero(tags != self.outside).tolist():
            kind = self.names.get(int(tags[place]), str(tags[place]))
            prefix = "S" if self.outside is None else "I"
            if match := _TAG.fullmatch(kind):
                prefix, kind = match.groups()
            follows = is_open and found[-1].last == place - 1 and found[-1].label == kind
            if follows and prefix not in _BEGINS:
                found[-1] = found[-1]._replace(last=place)
            else:
                found.append(Stretch(place, place, kind))
            is_open = prefix not in _ENDS
        return set(found)


def tokens_of(
    run: Run, ids: str | None, sample: int, real: Array, vocabulary: Callable[[], Mapping[int, str]]
) -> tuple[list[int], Mapping[int, str]]:
    """A sample's real tokens and their words; with no input of tokens, their places."""
    tokens = run.batch.get(ids or "")
    if tokens is None or tokens.shape[1:] != real.shape:
        return list(range(real.sum())), {}
    return tokens[sample][real].tolist(), vocabulary()


def _tags(output: Array) -> Array:
    return choices(output) if output.dtype.kind == "f" else output


def _outside(names: Mapping[int, str], tags: Array) -> int | None:
    for number, name in names.items():
        if name == "O":
            return number
    numbers, counts = np.unique(tags, return_counts=True)
    return int(numbers[counts.argmax()]) if counts.max() >= _OUTSIDE_SHARE * tags.size else None
