"""Allocate: choose an option in each row of a table. No model is run, and nothing is random.

This is a multiple-choice knapsack. Taking the best buy again and again passes every point of its
convex hull. The best of those is then improved by exchanges, which find the points between them:
where a large move came late, smaller ones may have become needless.
"""

from collections.abc import Iterator

import numpy as np

from quantcli.arrays import Array
from quantcli.search.objective import Objective
from quantcli.search.table import Selection, Table, Totals

_FREE = 1e-12  # the price of a change that costs nothing, so that the largest gain comes first
_GAIN = 1e-7  # an exchange has to gain more than the rounding of a rank


def allocate(table: Table, objective: Objective) -> Selection:
    if not table.rows:
        return ()
    options = _Options(table)
    path = list(_best_buys(options, objective))
    totals = np.array([options.totals(chosen) for chosen in path])
    chosen = path[int(objective.rank(Totals(totals)).argmin())]
    while (better := _exchanged(chosen, options, objective)) is not None:
        chosen = better
    return tuple((chosen - options.firsts).tolist())


class _Options:
    """A table's options in one list. A `chosen` array holds a place in it for each row."""

    def __init__(self, table: Table) -> None:
        lengths = [len(row) for row in table.rows]
        self.rows = np.repeat(np.arange(len(lengths)), lengths)
        self.firsts = np.cumsum([0, *lengths[:-1]])
        self._start = table.start.values
        self._changes = np.array([option.change.values for row in table.rows for option in row])

    def totals(self, chosen: Array) -> Array:
        return np.asarray(self._start + self._changes[chosen].sum(0))

    def changes(self, chosen: Array) -> Array:
        """What each option would add, in the place of the one chosen in its row."""
        return np.asarray(self._changes - self._changes[chosen[self.rows]])

    def taking(self, chosen: Array, *places: int) -> Array:
        changed = chosen.copy()
        for place in places:
            changed[self.rows[place]] = place
        return changed


def _best_buys(options: _Options, objective: Objective) -> Iterator[Array]:
    """From the start, each time the change that removes the most loss for its price.

    Those that stay within the tightest limits come first.
    """
    chosen = options.firsts
    while True:
        yield chosen
        changes = Totals(options.changes(chosen))
        after = Totals(options.totals(chosen) + changes.values)
        possible = (changes.loss < 0) & objective.gates.hold(after)
        if not possible.any():
            return
        for limits in (objective.allowance, objective.upgrades):
            if (within := possible & limits.hold(after)).any():
                possible = within
        worth = -changes.loss / np.maximum(objective.price(changes), _FREE)
        worth[~possible] = 0
        chosen = options.taking(chosen, int(worth.argmax()))


def _exchanged(chosen: Array, options: _Options, objective: Objective) -> Array | None:
    """The best result of changing any row, with or without lowering another, if it is better."""
    totals = options.totals(chosen)
    changes = options.changes(chosen)
    lower = np.flatnonzero(Totals(changes).loss > 0)
    lower = np.append(chosen[0], lower)  # the first of them changes nothing
    ranks = objective.rank(Totals(totals + changes[lower, None] + changes))
    same_row = options.rows[lower[1:], None] == options.rows
    ranks[1:][same_row] = np.inf
    first, second = np.unravel_index(ranks.argmin(), ranks.shape)
    if ranks[first, second] > objective.rank(Totals(totals)) - _GAIN:
        return None
    return options.taking(chosen, lower[first], int(second))
