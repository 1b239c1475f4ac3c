"""Classifiers and language models: the percent of samples, or tokens, with the same top-1."""

from collections.abc import Sequence

import numpy as np

from benchmarks.arrays import Array, Batch


def answers(outputs: Sequence[Array], batch: Batch) -> list[Array]:
    best = outputs[0].argmax(-1)
    if best.ndim == 1:
        return list(best[:, None])
    real = batch.get("attention_mask", np.ones_like(best)).astype(bool)
    return [tokens[keep] for tokens, keep in zip(best, real, strict=True)]


def score(wanted: Sequence[Array], found: Sequence[Array]) -> float:
    return 100 * float(np.mean(np.concatenate(wanted) == np.concatenate(found)))
