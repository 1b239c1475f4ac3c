"""Extractive question answering: the share of whole answers, start and end, that are the same.

A span at the first token means that there is no answer, and earns nothing if both models give it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from quantcli.arrays import Array
from quantcli.evaluation.parts import Claim
from quantcli.evaluation.tasks.evidence import FORCED, Evidence
from quantcli.evaluation.tasks.logits import as_logits, chance_of_change, logit_noise, margins
from quantcli.evaluation.tasks.tagging import tokens_of
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.views import Stretch, View, marked
from quantcli.graph.signature import named_role

_LONGEST_ANSWER = 30  # tokens, as in BERT's own decoder
_TEMPERATURE = 2
_CLOSE_CALL = 0.25  # in logits
_IMPOSSIBLE = -1e4


@dataclass(frozen=True)
class Span(Task):
    """Its outputs are the logits of starts and of ends, or one output with both."""

    ids: str | None = None
    vocabulary: Callable[[], Mapping[int, str]] = dict  # read only if samples are shown

    name = "span"
    measure = "same whole answer"
    good = 96  # a classifier's limit, for each of two choices
    broken = 75
    least_samples = 16
    samples_wanted = 300
    has_top1 = True

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        arrays = {
            name: array
            for name, array in evidence.arrays()
            if array.size and (evidence.forced or evidence.follows_tokens(array))
        }
        vectors = [name for name, array in arrays.items() if array.ndim == 2]
        starts = [name for name in vectors if "start" in name.lower()]
        ends = [name for name in vectors if "end" in name.lower() and name not in starts]
        declared = evidence.forced or evidence.describes("QuestionAnswering")
        basis = FORCED if evidence.forced else "its config says so"
        if starts and ends:
            outputs = [starts[0], ends[0]]
            basis = basis if declared else "it scores each token as a start and as an end"
        elif declared and len(vectors) >= 2:
            outputs = vectors[:2]
        elif declared:
            outputs = [name for name, array in arrays.items() if array.shape[2:] == (2,)][:1]
        else:
            return None
        if len({arrays[name].shape for name in outputs}) != 1:
            return None
        return cls(tuple(outputs), basis, evidence.ids, evidence.vocabulary)

    @property
    def claims(self) -> tuple[Claim, ...]:
        return tuple(Claim(output, axis=None) for output in self.outputs)

    def score(self, run: Run) -> Scored:
        wanted, found = self._logits(run)
        ours, theirs = map(_span_scores, (wanted, found))
        before = ours.argmax(1)
        after = np.where(np.isnan(found).any((1, 2)), -1, theirs.argmax(1))
        answered = (before != 0) | (after != 0)
        length = wanted.shape[-1]
        noise, signal = logit_noise(
            wanted.reshape(-1, length), found.reshape(-1, length), _TEMPERATURE
        )
        lead, new_lead = margins(ours, theirs)
        expected = float(chance_of_change(lead, new_lead, _CLOSE_CALL).sum())
        return Scored(before != after, answered, noise, signal, before != 0, expected)

    def details(self, scored: Sequence[Scored]) -> dict[str, float]:
        return {"answers from the float model": sum(int(batch.kept.sum()) for batch in scored)}

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        wanted, found = self._logits(run)
        real = run.real(self.ids or self.outputs[0], (len(wanted), wanted.shape[-1]))[sample]
        places = np.maximum(real.cumsum() - 1, 0).tolist()

        def answer(logits: Array) -> list[Stretch]:
            start, more = divmod(int(_span_scores(logits)[sample].argmax()), _LONGEST_ANSWER)
            end = min(start + more, len(places) - 1)
            return [Stretch(places[start], places[end], "answer" if end else "no answer")]

        ours = answer(wanted)
        theirs = answer(found)
        tokens, words = tokens_of(run, self.ids, sample, real, self.vocabulary)
        return marked(tokens, words, ours, theirs), marked(tokens, words, theirs, ours)

    def _logits(self, run: Run) -> list[Array]:
        """Each side as [samples, start or end, tokens], with no chance where no answer can be."""
        sides = []
        for outputs in (run.wanted, run.found):
            arrays = [outputs[name] for name in self.outputs]
            logits = np.stack(arrays, 1) if len(arrays) == 2 else arrays[0].swapaxes(1, 2)
            allowed = self._allowed(run, (len(logits), logits.shape[-1]))
            logits = as_logits(logits, probabilities=False)
            sides.append(np.where(allowed[:, None], logits, np.float32(_IMPOSSIBLE)))
        return sides

    def _allowed(self, run: Run, shape: tuple[int, int]) -> Array:
        """The first token and the passage, which is all the text unless token types mark it."""
        allowed = run.real(self.ids or self.outputs[0], shape)
        for name, types in run.batch.items():
            if named_role(name) == "types" and np.shape(types) == shape:
                in_passage = (types > 0) | ~types.any(1, keepdims=True)
                allowed = allowed & (in_passage | (np.arange(shape[1]) == 0))
        return allowed


def _span_scores(logits: Array) -> Array:
    """As [samples, start x length]. The first is that of no answer."""
    ends = np.pad(logits[:, 1], [(0, 0), (0, _LONGEST_ANSWER - 1)], constant_values=_IMPOSSIBLE)
    windows = np.lib.stride_tricks.sliding_window_view(ends, _LONGEST_ANSWER, 1)
    scores: Array = logits[:, 0, :, None] + windows
    scores[:, 0, 1:] = 2 * _IMPOSSIBLE  # no answer begins at the token that stands for none
    return scores.reshape(len(scores), -1)
