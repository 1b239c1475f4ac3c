"""Share a loss out among layers, from noisy measurements of their sums.

    log loss(layer) = log own(layer) + gain(all) + gain(each of its families) + gain(itself)

The gains have normal priors, and the most probable ones are found by Gauss-Newton steps. A layer
that no probe tells apart thus keeps its own noise's share, and one unlucky probe moves little.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np

T = TypeVar("T", bound=Hashable)

_COMMON, _FAMILY, _SINGLE = 1e3, 1.5, 1.5  # the gains' variances, in nepers of power squared
_ROUNDS, _STEP = 30, 0.5
_TINY = 1e-30


def attribute(
    own: Mapping[T, float],
    families: Sequence[Collection[T]],
    measured: Mapping[tuple[T, ...], float],
    variance: float,
) -> dict[T, float]:
    """`measured` gives the loss of each probed group, whose logarithm has this `variance`."""
    if not measured:
        return dict(own)

    def members(groups: Collection[Collection[T]]) -> np.ndarray:
        rows = [[item in group for item in own] for group in map(set, groups)]
        return np.array(rows, float).reshape(len(groups), len(own))

    probes, kin = members(measured.keys()), members(families)
    prior, wanted = (np.log(np.maximum(list(side.values()), _TINY)) for side in (own, measured))
    prior += np.median(wanted - np.log(probes @ np.exp(prior)))
    gains = np.zeros(len(own))
    for _ in range(_ROUNDS):
        parts = probes * np.exp(prior + gains)
        sums = parts.sum(1)
        slopes = parts / sums[:, None]
        # The prior's covariance times the slopes, without that matrix of layers by layers.
        spread = _COMMON + _FAMILY * kin.T @ (kin @ slopes.T) + _SINGLE * slopes.T
        system = slopes @ spread + variance * np.eye(len(sums))
        best = spread @ np.linalg.solve(system, wanted - np.log(sums) + slopes @ gains)
        gains += _STEP * (best - gains)
    return dict(zip(own, np.exp(prior + gains).tolist(), strict=True))
