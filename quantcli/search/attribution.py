"""Share a loss out among layers, from noisy measurements of their sums.

    log loss(layer) = log own(layer) + gain(all) + gain(each of its families) + gain(itself)

The gains have normal priors, and the most probable ones are found by Gauss-Newton steps. A layer
that no probe tells apart thus keeps its own noise's share, and one unlucky probe moves little.
"""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from quantcli.arrays import Array

T = TypeVar("T", bound=Hashable)

# The variances of the gains. Nothing is known of the common one. Each of the others is about a
# factor of three either way, as far as one layer's reach differs from the next one's.
_COMMON = 1e3
_FAMILY = 1.5
_SINGLE = 1.5
_STEP = 0.5  # of each Gauss-Newton step: whole ones overshoot where one layer dominates a sum
_ROUNDS = 30  # half steps, which leave nothing of any starting error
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
    probes = _members(measured.keys(), own)
    kin = _members(families, own)
    wanted = _logs(measured.values())
    prior = _logs(own.values())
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


def _members(groups: Collection[Collection[T]], items: Collection[T]) -> Array:
    """As [groups, items]: 1 where the group holds the item."""
    rows = [[item in group for item in items] for group in map(set, groups)]
    return np.array(rows, float).reshape(len(groups), len(items))


def _logs(losses: Iterable[float]) -> Array:
    return np.asarray(np.log(np.maximum(list(losses), _TINY)))
