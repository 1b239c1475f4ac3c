"""Language model: the same next token, with the KL divergence and both perplexities."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from quantcli.arrays import Array
from quantcli.evaluation.tasks.evidence import FORCED, Evidence
from quantcli.evaluation.tasks.logits import choices
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.views import View, spelled, with_changes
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
    good = 90
    broken = 70
    least_samples = 4
    samples_wanted = 8
    has_top1 = True

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        ids = evidence.ids or ""
        is_declared = evidence.describes("CausalLM|LMHead|MaskedLM|ConditionalGeneration")
        for name, array in sorted(evidence.arrays(), key=lambda item: -item[1].size):
            if array.ndim not in (2, 3) or "Normalization" in evidence.last(name):
                continue
            if evidence.forced:
                basis = FORCED
            elif is_declared and "logit" in name:
                basis = "its config says so"
            elif _scores_tokens(evidence, array) and not re.search("hidden|embed", name):
                basis = "it scores every token of its vocabulary"
            else:
                continue
            return cls((name,), basis, ids, evidence.vocabulary)
        return None

    def score(self, run: Run) -> Scored:
        wanted, found = map(_by_position, run.pair(self.outputs[0]))
        real = run.real(self.outputs[0], wanted.shape[:2])
        ids = run.batch.get(self.ids)
        following = np.full(real.shape, -1)
        if ids is not None and ids.shape == real.shape:
            is_scored = real[:, 1:] & (ids[:, 1:] < wanted.shape[2])
            following[:, :-1] = np.where(is_scored, ids[:, 1:], -1)
        else:
            ids = following
        changed = np.zeros(real.shape, bool)
        sums = np.zeros(len(_Sums._fields))
        rows, places = np.nonzero(real)
        step = max(1, _CHUNK_VALUES // wanted.shape[-1])
        for start in range(0, len(rows), step):
            at = rows[start : start + step], places[start : start + step]
            logits = np.array([wanted[at], found[at]], np.float32)
            changed[at], chunk_sums = _compare(logits, ids[at], following[at])
            sums += chunk_sums
        return Scored(changed.sum(1), real.sum(1), sums[0], _KL_AT_ZERO_DB * len(rows), sums)

    def details(self, scored: Sequence[Scored]) -> dict[str, float]:
        return {"KL divergence, nats a token": _KL_AT_ZERO_DB * (self.loss(scored) or 0)}

    def perplexities(self, scored: Sequence[Scored]) -> LanguageModel | None:
        sums = _Sums(*np.sum([batch.kept for batch in scored], 0).tolist())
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
        wanted, found = map(_by_position, run.pair(self.outputs[0]))
        real = run.real(self.outputs[0], wanted.shape[:2])[sample]
        ours, theirs = (choices(side[sample][real]).tolist() for side in (wanted, found))
        return with_changes(spelled(ours, self.vocabulary()), spelled(theirs, self.vocabulary()))


def _scores_tokens(evidence: Evidence, array: Array) -> bool:
    """Whether its last axis is as long as a table that the input's tokens are looked up in."""
    port = next((v for v in evidence.model.graph.inputs if v.name == evidence.ids), None)
    if port is None:
        return False
    tables = [size for size, _ in demands_on(port).below if isinstance(size, int)]
    return any(abs(array.shape[-1] / size - 1) < _SPARE_TOKENS for size in tables)


def _by_position(logits: Array) -> Array:
    return logits.reshape(len(logits), -1, logits.shape[-1])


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
    log_totals = np.log(totals)
    predicts = following >= 0
    shift = np.einsum("ij,ij->i", weights[0], logits[0] - logits[1]) / totals[0]
    losses = log_totals - logits[:, np.arange(len(following)), following]
    nats = np.array([shift - log_totals[0] + log_totals[1], *losses]).clip(0, _MAX_NATS)
    nats[::2, ruined] = _MAX_NATS
    reference_loss, loss = nats[1:, predicts].sum(1)
    sums = _Sums(
        divergence=nats[0].sum(),
        predictions=int(predicts.sum()),
        reference_loss=reference_loss,
        loss=loss,
        echoed=int((chosen[0] == current)[predicts].sum()),
        right=int((chosen[0] == following)[predicts].sum()),
    )
    return (chosen[0] != chosen[1]) | ruined, sums
