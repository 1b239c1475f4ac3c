"""Ranking: the percent of all pairs of samples whose order is kept."""

from collections.abc import Sequence

import numpy as np

from benchmarks.arrays import Array, Batch


def answers(outputs: Sequence[Array], batch: Batch) -> list[Array]:
    return list(outputs[0].reshape(-1, 1))


def score(wanted: Sequence[Array], found: Sequence[Array]) -> float:
    """A pair that the float model ties has no order to keep. A new tie loses the order."""
    before = np.concatenate(wanted)
    after = np.concatenate(found)
    ordered = before[:, None] > before
    return 100 * float(np.mean((after[:, None] > after)[ordered]))
