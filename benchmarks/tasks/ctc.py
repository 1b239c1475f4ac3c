"""CTC: 100 less the corpus error rate of the greedily decoded symbols."""

from collections.abc import Sequence

import numpy as np

from benchmarks.arrays import Array, Batch
from benchmarks.metrics import ctc_decode


def answers(outputs: Sequence[Array], batch: Batch) -> list[Array]:
    return [np.array(ctc_decode(frames), np.int64) for frames in outputs[0]]


def edit_distance(first: Array, second: Array) -> int:
    """Levenshtein's distance, one row of the table at a time."""
    row = list(range(len(second) + 1))
    for symbol in first:
        above, row = row, [row[0] + 1]
        for index, other in enumerate(second):
            row.append(min(above[index] + int(symbol != other), above[index + 1] + 1, row[-1] + 1))
    return row[-1]


def score(wanted: Sequence[Array], found: Sequence[Array]) -> float:
    """Insertions can take the error rate past 100%, so the score stops at 0."""
    errors = sum(edit_distance(a, b) for a, b in zip(wanted, found, strict=True))
    return max(0.0, 100 * (1 - errors / sum(map(len, wanted))))
