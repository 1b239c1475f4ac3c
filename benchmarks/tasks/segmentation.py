"""Segmentation: 100 x the mean IoU of the classes, with pixels counted over the whole set."""

from collections.abc import Sequence

import numpy as np

from benchmarks.arrays import Array, Batch


def answers(outputs: Sequence[Array], batch: Batch) -> list[Array]:
    """Each pixel's class. A single channel is the probability of the foreground."""
    maps = outputs[0]
    return list(maps[:, 0] > 0.5 if maps.shape[1] == 1 else maps.argmax(1))


def score(wanted: Sequence[Array], found: Sequence[Array]) -> float:
    before, after = (np.concatenate([mask.ravel() for mask in side]) for side in (wanted, found))
    ious = [
        np.sum((before == label) & (after == label)) / np.sum((before == label) | (after == label))
        for label in np.union1d(before, after)
    ]
    return 100 * float(np.mean(ious))
