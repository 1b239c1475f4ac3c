"""Embedding: the cosine of each sample's pooled vector, and the neighbours that it keeps."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from quantcli.arrays import Array
from quantcli.evaluation.tasks.evidence import Evidence
from quantcli.evaluation.tasks.logits import RUINED, is_distribution
from quantcli.evaluation.tasks.task import Run, Scored, Task
from quantcli.evaluation.views import View, numbers

_NAMES = re.compile("embed|hidden_state|pooler|feature|(^|_)embs?$", re.IGNORECASE)
_TOKENS_SHARE = 0.1  # of the loss, for users who read the tokens' own vectors
_NEIGHBOURS, _MOST_COMPARED, _FEWEST_KEPT = 10, 1024, 70


@dataclass(frozen=True)
class Embedding(Task):
    pooling: Literal["mean", "first", "last"] = "mean"

    name = "embedding"
    measure = "cosine of the pooled embeddings"
    good, broken, samples_wanted = 99, 90, 64
    counted, linear = False, True

    @classmethod
    def recognise(cls, evidence: Evidence) -> Self | None:
        # An encoder's states feed a decoder token by token, and pooling would hide their errors.
        if evidence.config.get("is_encoder_decoder") and not evidence.forced:
            return None
        vectors = [(k, a) for k, a in evidence.arrays() if a.ndim in (2, 3) and a.shape[-1] >= 8]
        # A model that pools for itself knows best how. BERT's pooler is seldom what is used.
        for name, _ in sorted(vectors, key=lambda item: ("pooler" in item[0], item[1].ndim)):
            if basis := _basis(evidence, name):
                modes = evidence.beside("1_Pooling/config.json")
                if modes.get("pooling_mode_cls_token"):
                    return cls((name,), basis, "first")
                return cls(
                    (name,), basis, "last" if modes.get("pooling_mode_lasttoken") else "mean"
                )
        return None

    def score(self, run: Run) -> Scored:
        states = run.pair(self.outputs[0])
        wanted, found = (self._pooled(run, side) for side in states)
        cosines = np.where((wanted == found).all(1), 1, np.einsum("ij,ij->i", wanted, found))
        errors = (1 - cosines).clip(0, 2)
        noise = 2 * float(errors.sum())  # the squared distance between unit vectors
        if states[0].ndim == 3:
            real = run.real(self.outputs[0], states[0].shape[:2])
            signal, error = (
                np.square(a[real], dtype=np.float64).sum()
                for a in (states[0], states[1] - states[0])
            )
            noise += _TOKENS_SHARE * len(errors) * min(RUINED, error / max(signal, 1e-300))
        kept = np.array([wanted, found], np.float32)
        return Scored(errors, np.ones(len(errors)), noise, len(errors), kept)

    def details(self, scored: Sequence[Scored]) -> dict[str, float]:
        kept = _neighbours_kept(scored)
        return {} if kept is None else {"percent of nearest neighbours kept": kept}

    def objection(self, scored: Sequence[Scored]) -> str | None:
        """Vectors that all point nearly the same way have a high cosine, whatever their order."""
        kept = _neighbours_kept(scored)
        if kept is None or kept >= _FEWEST_KEPT:
            return None
        return f"only {kept:.0f}% of nearest neighbours are kept"

    def show(self, run: Run, sample: int) -> tuple[View, View]:
        wanted, found = (self._pooled(run, side)[sample] for side in run.pair(self.outputs[0]))
        return View(numbers(wanted)), View(f"{numbers(found)} (cosine {wanted @ found:.4f})")

    def _pooled(self, run: Run, states: Array) -> Array:
        """A unit vector for each sample; zeros for one that is not finite."""
        if states.ndim == 3:
            real = run.real(self.outputs[0], states.shape[:2])
            if self.pooling != "mean":
                place = 1 if self.pooling == "first" else real.sum(1, keepdims=True)
                real = real & (real.cumsum(1) == place)
            states = states.sum(1, np.float64, where=real[..., None])
        states = states.astype(np.float64)
        return np.nan_to_num(states / np.linalg.norm(states, axis=1, keepdims=True))


def _basis(evidence: Evidence, name: str) -> str | None:
    if evidence.forced:
        return "--task says so"
    if np.allclose(
        np.linalg.norm(evidence.rows(name), axis=1), 1, atol=1e-2
    ) and not is_distribution(evidence.rows(name)):
        return "its output has unit length"
    if _NAMES.search(name):
        return f"its output is called {name!r}"
    if evidence.ids and "Normalization" in evidence.last(name):
        return "it reads tokens and ends in a normalization"
    return None


def _neighbours_kept(scored: Sequence[Scored]) -> float | None:
    vectors = np.concatenate([s.kept for s in scored], 1)[:, :_MOST_COMPARED]
    count = min(_NEIGHBOURS, vectors.shape[1] // 4)
    if count < 2:
        return None
    wanted, found = (side @ side.T - 4 * np.eye(len(side), dtype=np.float32) for side in vectors)
    # By similarity and not by rank, so that samples which tie, such as repeats, are all right.
    least = np.sort(wanted, 1)[:, -count, None]
    nearest = np.argsort(found, 1)[:, -count:]
    return 100 * float((np.take_along_axis(wanted, nearest, 1) >= least).mean())
