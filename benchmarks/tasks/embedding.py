"""Embeddings: 100 x the mean cosine, after pooling over the real tokens."""

from collections.abc import Sequence

import numpy as np

from benchmarks.arrays import Array, Batch


def answers(outputs: Sequence[Array], batch: Batch) -> list[Array]:
    mask = batch["attention_mask"][..., None]
    return list((outputs[0] * mask).sum(1) / mask.sum(1))


def score(wanted: Sequence[Array], found: Sequence[Array]) -> float:
    lengths = np.linalg.norm(wanted, axis=1) * np.linalg.norm(found, axis=1)
    return 100 * float(np.mean(np.multiply(wanted, found).sum(1) / np.maximum(lengths, 1e-30)))
