"""Embeddings: the cosine of each sample's pooled vector, or of each token's own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np

from quantcli.arrays import Array
from quantcli.evaluation.interval import ErrorRate
from quantcli.evaluation.parts import Measure, PartScore
from quantcli.evaluation.tasks.evidence import FORCED, Evidence
from quantcli.evaluation.tasks.logits import at_most_ruined, is_distribution
from quantcli.evaluation.tasks.task import Run, Scored, Task, rate_of
from quantcli.evaluation.views import View, numbers

Pooling: TypeAlias = Literal["mean", "first", "last"]

_NAMES = re.compile("embed|hidden_state|pooler|feature|(^|_)embs?$", re.IGNORECASE)
_FEWEST_DIMENSIONS = 8
_TOKENS_SHARE = 0.1  # of the loss, for users who read the tokens' own vectors
_NEAREST = 10
_MOST_COMPARED = 1024

# Vectors that all point nearly the same way have a high cosine, whatever their order.
_NEIGHBOURS = Measure("of nearest neighbours kept", good=70, broken=0, counted=False)
_LENGTHS = Measure("of the vectors' lengths kept", good=90, broken=50, counted=False)
# Errors cancel in a mean, so single vectors are further off than a pooled one that is as good.
_CLASS_TOKEN = Measure("cosine of the first token's vector", good=98, broken=85, counted=False)
_TOKENS = Measure("cosine of the tokens' vectors", good=95, broken=75, counted=False)


class _Vectors(NamedTuple):
    pooled: Array  # [float or other, samples, dimensions], of unit length
    length_errors: Array  # each as a share of the float vector's length
    tokens: Scored | None = None
    class_token: Scored | None = None


@dataclass(frozen=True)
class Embedding(Task):
    pooling: Pooling | None = "mean"  # None: nothing says, so the mean and the first token count

    name = "embedding"
    measure = "cosine of the pooled embeddings"
    good = 99
    broken = 90
    samples_wanted = 64
    counted = False
    linear = True

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        # An encoder's states feed a decoder token by token, and pooling would hide their errors.
        if evidence.config.is_encoder_decoder and not evidence.forced:
            return None
        # A model that pools for itself knows best how. BERT's pooler is seldom what is used.
        vectors = sorted(_vectors(evidence), key=lambda item: ("pooler" in item[0], item[1].ndim))
        for name, array in vectors:
            if basis := _basis(evidence, name):
                pooling = _pooling(evidence)
                if pooling is None and array.ndim == 3:
                    basis += ", and nothing says how it is pooled, so each way is judged"
                return cls((name,), basis, pooling)
        return None

    def score(self, run: Run) -> Scored:
        states = run.pair(self.outputs[0])
        wanted, found = (self._pooled(run, side) for side in states)
        errors = _cosine_errors(wanted, found)
        noise = 2 * float(errors.sum())  # the squared distance between unit vectors
        lengths = np.linalg.norm([wanted, found], axis=-1)
        length_errors = np.where(lengths[0] == lengths[1], 0, lengths[1] / lengths[0] - 1)
        kept = _Vectors(np.array([_unit(wanted), _unit(found)], np.float32), length_errors)
        if states[0].ndim == 3:
            real = run.real(self.outputs[0], states[0].shape[:2])
            tokens, each = _token_errors(*states, real)
            noise += _TOKENS_SHARE * len(errors) * tokens.noise / max(tokens.signal, 1e-300)
            first = each[np.arange(len(each)), real.argmax(1)]
            kept = kept._replace(tokens=tokens, class_token=Scored(first, np.ones(len(first))))
        return Scored(errors, np.ones(len(errors)), noise, len(errors), kept)

    def further_parts(self, scored: Sequence[Scored]) -> list[PartScore]:
        kept = [batch.kept for batch in scored]
        length_errors = np.concatenate([batch.length_errors for batch in kept])
        lengths = ErrorRate.of_energies(np.square(length_errors), np.ones(len(length_errors)))
        rates = {_NEIGHBOURS: _neighbours_lost(scored), _LENGTHS: lengths}
        if kept[0].tokens is not None:
            rates[_TOKENS] = rate_of([batch.tokens for batch in kept], counted=False)
            if self.pooling is None:
                rates[_CLASS_TOKEN] = rate_of([batch.class_token for batch in kept], counted=False)
        return [PartScore(self.claims, measure, rate) for measure, rate in rates.items() if rate]

    def details(self, scored: Sequence[Scored]) -> dict[str, float]:
        rate = _neighbours_lost(scored)
        return {"percent of nearest neighbours kept": rate.score} if rate else {}

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        states = run.pair(self.outputs[0])
        wanted, found = (_unit(self._pooled(run, side))[sample] for side in states)
        cosines = f"cosine {wanted @ found:.4f}"
        if states[0].ndim == 3:
            cosines += f"; {_worst_token(run, self.outputs[0], sample)[1]}"
        return View(numbers(wanted)), View(f"{numbers(found)} ({cosines})")

    def _pooled(self, run: Run, states: Array) -> Array:
        if states.ndim < 3:
            return states.astype(np.float64)
        real = run.real(self.outputs[0], states.shape[:2])
        if self.pooling == "first":
            real = real & (real.cumsum(1) == 1)
        elif self.pooling == "last":
            real = real & (real.cumsum(1) == real.sum(1, keepdims=True))
        pooled: Array = states.sum(1, np.float64, where=real[..., None])
        return pooled


@dataclass(frozen=True)
class TokenEmbedding(Task):
    """Each token's vector is used by itself, as in late interaction or for an image's patches."""

    name = "token-embedding"
    measure = _TOKENS.words
    good = 98
    broken = 85
    samples_wanted = 64
    counted = False
    linear = True

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        for name, array in _vectors(evidence):
            if array.ndim != 3:
                continue
            if evidence.forced:
                return cls((name,), FORCED)
            pools_too = any(other.ndim == 2 for _, other in _vectors(evidence))
            if not pools_too and _pooling(evidence) is None and _have_unit_length(evidence, name):
                return cls((name,), "each token's vector has unit length")
        return None

    def score(self, run: Run) -> Scored:
        wanted, found = run.pair(self.outputs[0])
        return _token_errors(wanted, found, run.real(self.outputs[0], wanted.shape[:2]))[0]

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        token, words = _worst_token(run, self.outputs[0], sample)
        wanted, found = (side[sample, token] for side in run.pair(self.outputs[0]))
        return View(numbers(wanted)), View(f"{numbers(found)} ({words})")


def _vectors(evidence: Evidence) -> list[tuple[str, Array]]:
    return [
        (name, array)
        for name, array in evidence.arrays()
        if array.ndim in (2, 3) and array.size and array.shape[-1] >= _FEWEST_DIMENSIONS
    ]


def _basis(evidence: Evidence, name: str) -> str | None:
    if evidence.forced:
        return FORCED
    if _have_unit_length(evidence, name):
        return "its output has unit length"
    if _NAMES.search(name):
        return f"its output is called {name!r}"
    if evidence.ids and "Normalization" in evidence.last(name):
        return "it reads tokens and ends in a normalization"
    return None


def _have_unit_length(evidence: Evidence, name: str) -> bool:
    rows = evidence.rows(name)
    lengths = np.linalg.norm(rows, axis=1)
    lengths = lengths[lengths > 0]  # padding may have been set to 0
    return bool(len(lengths) and np.allclose(lengths, 1, atol=1e-2) and not is_distribution(rows))


def _pooling(evidence: Evidence) -> Pooling | None:
    companions = evidence.companions
    return companions.pooling.mode if companions.find("1_Pooling/config.json") else None


def _unit(vectors: Array) -> Array:
    """Zeros for a vector that is not finite."""
    unit: Array = np.nan_to_num(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))
    return unit


def _cosine_errors(wanted: Array, found: Array) -> Array:
    cosines = np.einsum("ij,ij->i", _unit(wanted), _unit(found))
    return np.where((wanted == found).all(1), 0, 1 - cosines).clip(0, 2)


def _token_errors(wanted: Array, found: Array, real: Array) -> tuple[Scored, Array]:
    """Also gives each token's 1 - cosine, as [samples, tokens]."""
    ours = wanted[real].astype(np.float64)
    theirs = found[real].astype(np.float64)
    power = np.einsum("ij,ij->i", ours, ours)
    other_power = np.einsum("ij,ij->i", theirs, theirs)
    product = np.einsum("ij,ij->i", ours, theirs)
    cosines = np.nan_to_num(product / np.sqrt(power * other_power))
    each = np.zeros(real.shape)
    each[real] = np.where(power + other_power == 0, 0, 1 - cosines).clip(0, 2)
    counted = np.zeros(real.shape, bool)
    counted[real] = power + other_power != 0
    signal = float(power.sum())
    noise = at_most_ruined(float(np.abs(power + other_power - 2 * product).sum()), signal)
    return Scored(each.sum(1), counted.sum(1), noise, signal), each


def _worst_token(run: Run, output: str, sample: int) -> tuple[int, str]:
    wanted, found = run.pair(output)
    errors = _token_errors(wanted, found, run.real(output, wanted.shape[:2]))[1][sample]
    token = int(errors.argmax())
    return token, f"the worst token, at {token}, has a cosine of {1 - errors[token]:.4f}"


def _neighbours_lost(scored: Sequence[Scored]) -> ErrorRate | None:
    vectors = np.concatenate([batch.kept.pooled for batch in scored], 1)[:, :_MOST_COMPARED]
    count = min(_NEAREST, vectors.shape[1] // 4)
    if count < 2:
        return None
    not_itself = 4 * np.eye(vectors.shape[1], dtype=np.float32)
    wanted, found = (side @ side.T - not_itself for side in vectors)
    # By similarity and not by rank, so that samples which tie, such as repeats, are all right.
    least = np.sort(wanted, 1)[:, -count, None]
    nearest = np.argsort(found, 1)[:, -count:]
    lost = (np.take_along_axis(wanted, nearest, 1) < least).sum(1)
    return ErrorRate.of(lost, np.full(len(lost), count), counted=False)
