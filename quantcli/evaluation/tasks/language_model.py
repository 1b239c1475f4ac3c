"""Language model: the same next token, with the KL divergence and both perplexities."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from quantcli.arrays import Array
from quantcli.evaluation.tasks.evidence import Evidence
from quantcli.evaluation.tasks.logits import choices
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.views import View, spelled
from quantcli.graph.demands import demands_on
from quantcli.report_types import LanguageModel

_KL_AT_ZERO_DB = 10.0  # so that the loss reads like other tasks' noise over signal
_MAX_NATS = 80.0  # the score of a ruined model; its exponential is still a float32
_IMPOSSIBLE = -1e30  # stands in for a logit of minus infinity
_CHUNK_VALUES = 1 << 16
_SPARE_TOKENS = 0.1  # an output head and its table may be padded to different sizes


class _Sums(NamedTuple):
    divergence: float
    predictions: int  # positions that have a following token
    reference_loss: float
    loss: float
    echoed: int  # the float model's choice is the position's own token
    right: int  # it is the following one


@dataclass(frozen=True)
class NextToken(Task):
    ids: str = "input_ids"
    vocabulary: Callable[[], Mapping[int, str]] = dict  # read only if samples are shown

    name = "language-model"
    measure = "same next token"
    good, broken, samples_wanted = 90, 70, 8
    has_top1 = True

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        ids = evidence.ids or ""
        port = next((value for value in evidence.model.graph.inputs if value.name == ids), None)
        tables = (
            [size for size, _ in demands_on(port).below if isinstance(size, int)] if port else []
        )
        for name, array in sorted(evidence.arrays(), key=lambda item: -item[1].size):
            if array.ndim not in (2, 3) or "Normalization" in evidence.last(name):
                continue
            scores_tokens = any(abs(array.shape[-1] / size - 1) < _SPARE_TOKENS for size in tables)
            if evidence.forced:
                basis = "--task says so"
            elif (
                evidence.describes("CausalLM|LMHead|MaskedLM|ConditionalGeneration")
                and "logit" in name
            ):
                basis = "its config says so"
            elif scores_tokens and not re.search("hidden|embed", name):
                basis = "it scores every token of its vocabulary"
            else:
                continue
            return cls((name,), basis, ids, evidence.vocabulary)
        return None

    def score(self, run: Run) -> Scored:
        wanted, found = (a.reshape(len(a), -1, a.shape[-1]) for a in run.pair(self.outputs[0]))
        real, ids = run.real(self.outputs[0], wanted.shape[:2]), run.batch.get(self.ids)
        following = np.full(real.shape, -1)
        if ids is not None and ids.shape == real.shape:
            following[:, :-1] = np.where(
                real[:, 1:] & (ids[:, 1:] < wanted.shape[2]), ids[:, 1:], -1
            )
        else:
            ids = following
        changed, sums = np.zeros(real.shape, bool), np.zeros(len(_Sums._fields))
        rows, places = np.nonzero(real)
        step = max(1, _CHUNK_VALUES // wanted.shape[-1])
        for start in range(0, len(rows), step):
            at = rows[start : start + step], places[start : start + step]
            logits = np.array([wanted[at], found[at]], np.float32)
            changed[at], part = _compare(logits, ids[at], following[at])
            sums += part
        return Scored(changed.sum(1), real.sum(1), sums[0], _KL_AT_ZERO_DB * len(rows), sums)

    def details(self, scored: Sequence[Scored]) -> dict[str, float]:
        return {"KL divergence, nats a token": _KL_AT_ZERO_DB * (self.loss(scored) or 0)}

    def perplexities(self, scored: Sequence[Scored]) -> LanguageModel | None:
        sums = _Sums(*np.sum([s.kept for s in scored], 0).tolist())
        # A masked language model has the same shapes, but answers with the token that it was given.
        if not sums.predictions or sums.echoed > max(sums.predictions / 2, sums.right):
            return None
        return LanguageModel(
            reference_perplexity=math.exp(sums.reference_loss / sums.predictions),
            perplexity=math.exp(sums.loss / sums.predictions),
            kl_divergence=_KL_AT_ZERO_DB * (self.loss(scored) or 0),
            tokens=int(sums.predictions),
        )

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        words, outputs = self.vocabulary(), run.pair(self.outputs[0])
        sides = [choices(a.reshape(len(a), -1, a.shape[-1])[sample]) for a in outputs]
        real = run.real(self.outputs[0], (len(outputs[0]), len(sides[0])))[sample]
        wanted, found = (View(spelled(side[real].tolist(), words)) for side in sides)
        return wanted, found


def _compare(logits: Array, current: Array, following: Array) -> tuple[Array, _Sums]:
    """`logits` is [float or other, token, vocabulary]. Gives the changed choices, and the sums."""
    ruined = np.zeros(len(current), bool)
    if not np.isfinite(logits).all():
        logits[:, ~np.isfinite(logits[0])] = _IMPOSSIBLE
        ruined = ~np.isfinite(logits[1]).all(-1)
    chosen = logits.argmax(-1)
    logits -= logits.max(-1, keepdims=True)
    weights = np.exp(logits)
    totals = weights.sum(-1).astype(np.float64)
    log_totals, predicts = np.log(totals), following >= 0
    shift = np.einsum("ij,ij->i", weights[0], logits[0] - logits[1]) / totals[0]
    losses = log_totals - logits[:, np.arange(len(following)), following]
    nats = np.array([shift - log_totals[0] + log_totals[1], *losses]).clip(0, _MAX_NATS)
    nats[::2, ruined] = _MAX_NATS
    echoed, right = (int((chosen[0] == tokens)[predicts].sum()) for tokens in (current, following))
    reference_loss, loss = nats[1:, predicts].sum(1)
    sums = _Sums(nats[0].sum(), int(predicts.sum()), reference_loss, loss, echoed, right)
    return (chosen[0] != chosen[1]) | ruined, sums
