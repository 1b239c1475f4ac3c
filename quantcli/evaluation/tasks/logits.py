"""Scores over classes, as classification, segmentation, CTC and language models give them."""

import math
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.evaluation.tasks.evidence import last_node
from quantcli.graph.edit import name_of, producer

_LEAST_PROBABILITY = 1e-7
_IMPOSSIBLE = -1e4  # stands in for a logit of minus infinity
RUINED = 1e4  # noise over signal, for scores that are not finite


class ChoiceSource(NamedTuple):
    scores: str  # the tensor that an ArgMax read
    axis: int
    probabilities: bool


def is_distribution(rows: Array) -> bool:
    return bool(rows.size and (rows >= 0).all() and np.allclose(rows.sum(-1), 1, atol=1e-2))


def as_logits(scores: Array, probabilities: bool) -> Array:
    scores = scores.astype(np.float32, copy=False)
    if probabilities:
        return np.log(np.maximum(scores, _LEAST_PROBABILITY))
    return np.maximum(scores, _IMPOSSIBLE)


def as_log_odds(scores: Array, probabilities: bool) -> Array:
    """Of scores that each stand alone, so that above 0 is yes."""
    if probabilities:
        return as_logits(scores, probabilities=True) - as_logits(1 - scores, probabilities=True)
    return as_logits(scores, probabilities=False)


def sigmoid(logits: Array) -> Array:
    return 0.5 + np.tanh(logits / 2) / 2  # which cannot overflow


def two_classes(scores: Array, probabilities: bool) -> Array:
    """One score for the positive class, as scores for the negative and the positive."""
    return np.concatenate([1 - scores if probabilities else np.zeros_like(scores), scores], -1)


def softmax(logits: Array) -> Array:
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def choices(scores: Array, broken: int = -1) -> Array:
    """The top class of each row, and `broken` where a score is NaN."""
    return np.where(np.isnan(scores).any(-1), broken, scores.argmax(-1))


def logit_noise(wanted: Array, found: Array, temperature: float) -> tuple[float, float]:
    """The variance of the logits' errors across classes, and that of the logits themselves.

    A variance ignores an offset to every logit. Classes are weighed by their probability at
    `temperature`: at 1 this is twice the KL divergence, which a few close calls decide, and a
    higher one gives a steadier figure from few samples.
    """
    finite = np.isfinite(wanted).all(-1)
    wanted = wanted[finite]
    found = found[finite]
    weights = softmax(wanted / np.float32(temperature))

    def variance(values: Array) -> float:
        centred = values - np.einsum("ij,ij->i", weights, values)[:, None]
        return float(np.einsum("ij,ij,ij->i", weights, centred, centred).sum(dtype=np.float64))

    signal = variance(wanted)
    return at_most_ruined(variance(found - wanted), signal), signal


def at_most_ruined(noise: float, signal: float) -> float:
    return min(noise, RUINED * signal) if math.isfinite(noise) else RUINED * signal


def chosen_from(model: ir.Model, output: str) -> ChoiceSource | None:
    """What an ArgMax's result, or a TopK's indices, were chosen by."""
    node = last_node(model, output)
    if node is None or node.op_type not in ("ArgMax", "TopK") or node.inputs[0] is None:
        return None
    probabilities = producer(node.inputs[0], "Softmax") is not None
    axis = node.attributes.get_int("axis", 0 if node.op_type == "ArgMax" else -1)
    return ChoiceSource(name_of(node.inputs[0]), axis, probabilities)


def margins(wanted: Array, found: Array) -> Array:
    """How far the float model's choice leads the runner-up: in it, and in the other model."""
    chosen = np.arange(wanted.shape[1]) == wanted.argmax(1)[:, None]
    return np.array(
        [side[chosen] - np.where(chosen, -np.inf, side).max(1) for side in (wanted, found)]
    )


def chance_of_change(before: Array, after: Array, width: float) -> Array:
    """For margins about a threshold: how far a logistic step moves, in place of a sharp one.

    On average the two move as much, but the smooth one tells something from a few samples.
    """
    after = np.nan_to_num(after, nan=-np.inf)
    return np.abs(np.tanh(before / (2 * width)) - np.tanh(after / (2 * width))) / 2
