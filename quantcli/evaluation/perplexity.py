"""Perplexity and token KL divergence, for models that turn out to predict the next token."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from quantcli.arrays import Array, Batch
from quantcli.graph.signature import padding_mask
from quantcli.record import LanguageModel

_MIN_VOCABULARY = 256
_MAX_NATS = 80.0  # the score of a ruined model; its exponential is still a float32
_IMPOSSIBLE = -1e30  # stands in for a logit of minus infinity
_CHUNK_VALUES = 1 << 16


class Perplexity:
    def __init__(self) -> None:
        self._applies = True  # until a batch shows otherwise
        self._ruined = False
        self._tokens = self._echoed = self._predicted = 0
        self._reference_loss = self._loss = self._divergence = 0.0

    def add(
        self, batch: Batch, reference_outputs: Mapping[str, Any], outputs: Mapping[str, Any]
    ) -> None:
        name = _logits_name(batch, reference_outputs, outputs) if self._applies else None
        if name is None:
            self._applies = False
            return
        ids, mask = batch["input_ids"], padding_mask(batch)
        real = mask if mask is not None and mask.shape == ids.shape else np.ones(ids.shape, bool)
        rows, places = np.nonzero(real[:, :-1] & real[:, 1:])
        reference, other = reference_outputs[name], outputs[name]
        step = max(1, _CHUNK_VALUES // reference.shape[-1])
        with np.errstate(all="ignore"):
            for start in range(0, len(rows), step):
                row, place = rows[start : start + step], places[start : start + step]
                logits = np.array([reference[row, place], other[row, place]], np.float32)
                self._add_tokens(logits, ids[row, place], ids[row, place + 1])

    def _add_tokens(self, logits: Array, current: Array, following: Array) -> None:
        """`logits` is [reference or other, token, vocabulary]."""
        if not np.isfinite(logits).all():
            logits[:, ~np.isfinite(logits[0])] = _IMPOSSIBLE
            self._ruined |= not np.isfinite(logits[1]).all()
        choices = logits[0].argmax(-1)
        logits -= logits.max(-1, keepdims=True)
        weights = np.exp(logits)
        totals = weights.sum(-1).astype(np.float64)
        log_totals = np.log(totals)
        losses = log_totals - logits[:, np.arange(len(following)), following]
        shift = np.einsum("ij,ij->i", weights[0], logits[0] - logits[1]) / totals[0]
        self._tokens += len(following)
        self._echoed += int((choices == current).sum())
        self._predicted += int((choices == following).sum())
        self._reference_loss += float(losses[0].sum())
        self._loss += float(losses[1].sum())
        self._divergence += float((shift - log_totals[0] + log_totals[1]).sum())

    def result(self) -> LanguageModel | None:
        # A masked language model has the same shapes, but answers with the token that it was given.
        echoes = self._echoed > max(self._tokens / 2, self._predicted)
        if not self._applies or not self._tokens or echoes:
            return None
        return LanguageModel(
            reference_perplexity=math.exp(self._mean(self._reference_loss)),
            perplexity=math.exp(_MAX_NATS if self._ruined else self._mean(self._loss)),
            kl_divergence=_MAX_NATS if self._ruined else self._mean(self._divergence),
            tokens=self._tokens,
        )

    def _mean(self, nats: float) -> float:
        mean = nats / self._tokens
        return max(mean, 0.0) if mean < _MAX_NATS else _MAX_NATS


def _logits_name(
    batch: Batch, reference_outputs: Mapping[str, Any], outputs: Mapping[str, Any]
) -> str | None:
    """The widest float output with a score for every token at every position."""
    ids = batch.get("input_ids")
    if not isinstance(ids, np.ndarray) or ids.ndim != 2 or ids.dtype.kind not in "iu":
        return None
    widths = {
        name: value.shape[2]
        for name, value in reference_outputs.items()
        if isinstance(value, np.ndarray)
        and value.dtype.kind == "f"
        and value.shape[:-1] == ids.shape
        and value.shape == getattr(outputs.get(name), "shape", None)
        and value.shape[2] >= max(_MIN_VOCABULARY, int(ids.max(initial=0)) + 1)
    }
    return max(widths, key=widths.__getitem__) if widths and ids.min(initial=0) >= 0 else None
