"""CTC: 100 less the corpus error rate of the greedily decoded symbols."""

from collections.abc import Sequence

import numpy as np

from benchmarks.arrays import Array, Batch
from benchmarks.metrics import ctc_decode, edit_distance


def answers(outputs: Sequence[Array], batch: Batch) -> list[Array]:
    return [np.array(ctc_decode(frames), np.int64) for frames in outputs[0]]


def score(wanted: Sequence[Array], found: Sequence[Array]) -> float:
    """Insertions can take the error rate past 100%, so the score stops at 0."""
    errors = sum(edit_distance(a, b) for a, b in zip(wanted, found, strict=True))
    return max(0.0, 100 * (1 - errors / sum(map(len, wanted))))
