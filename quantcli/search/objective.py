"""The one measure by which a search prefers a model to another.

    minimize  log(loss) + TIME_WEIGHT log(time) + SIZE_WEIGHT log(bytes),  subject to the gates

Time is that of the kind of CPU on which it grows most, so that no move is a bad buy on any.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from quantcli.arrays import Array
from quantcli.search.table import Totals

# Loss is squared error, so 1% more time has to remove 2% of the error: speed is why one quantizes.
TIME_WEIGHT = 4.0
# 1% more bytes has to remove 1% of the error: a file is fetched once, and run many times.
SIZE_WEIGHT = 2.0
# A move that is free must still remove a thousandth of the loss, or every such layer would move.
LAYER_WEIGHT = 0.001
_SHORTFALL_WEIGHT = 2.0  # short of a good verdict, accuracy is what the user lacks most
_GATE_SHORTFALL_WEIGHT = 1000.0  # a gate that is missed is reported with the best figure reached
_MET, _MISSED, _BEYOND_ALLOWANCE, _BROKEN = range(4)  # the tiers of models, the best first
_TIER = 1e6  # more than any two values differ by, so that a constraint always comes first
_ROUNDING = 1e-9  # of a sum over the table, relative to the start


@dataclass(frozen=True)
class Limits:
    bytes: float = math.inf
    times: Sequence[float] | float = math.inf  # on each kind of CPU

    def hold(self, totals: Totals) -> Array:
        slack = 1 + _ROUNDING
        in_time = (totals.times <= np.multiply(self.times, slack)).all(-1)
        return np.asarray(in_time & (totals.bytes <= self.bytes * slack))


NO_UPGRADES = Limits(bytes=0)


@dataclass(frozen=True)
class Objective:
    start: Totals
    goal_loss: float  # the greatest that meets the goal
    broken_loss: float = math.inf  # the greatest of a model that is not broken
    is_gate: bool = False  # the goal is the user's, and is met at any price
    gates: Limits = Limits()  # the user's: nothing may pass them
    allowance: Limits = Limits()  # what a default run may pass only to mend a broken model
    upgrades: Limits = Limits()  # within these, less loss than the goal needs still counts
    # Pairs of a loss in the table and the loss that a trial showed for it.
    corrections: Sequence[tuple[float, float]] = ()

    def rank(self, totals: Totals) -> Array:
        """Lower is better."""
        is_met = totals.loss <= self.goal_loss
        is_broken = totals.loss > self.broken_loss
        return self.rank_as(totals, is_met=is_met, is_broken=is_broken)

    def rank_as(self, totals: Totals, *, is_met: Array | bool, is_broken: Array | bool) -> Array:
        """For a model of which a trial has shown these two."""
        is_allowed = self.allowance.hold(totals) | self.is_gate
        tier = np.where(is_allowed, np.where(is_met, _MET, _MISSED), _BEYOND_ALLOWANCE)
        tier = np.where(np.logical_and(is_broken, np.logical_not(is_met)), _BROKEN, tier)
        rank = tier * _TIER + self._value(totals)
        return np.where(self.gates.hold(totals), rank, np.inf)

    def _value(self, totals: Totals) -> Array:
        excess = self._log_loss(totals.loss) - self._log_loss(self.goal_loss)
        above_goal = _GATE_SHORTFALL_WEIGHT if self.is_gate else _SHORTFALL_WEIGHT
        below_goal = self.upgrades.hold(totals)
        loss = excess * np.where(excess > 0, above_goal, below_goal)
        time, size = self._shares(Totals(totals.values - self.start.values))
        cost = TIME_WEIGHT * np.log1p(time) + SIZE_WEIGHT * np.log1p(size)
        return np.asarray(loss + cost + LAYER_WEIGHT * totals.raised)

    def price(self, change: Totals) -> Array:
        """What a small change adds to the value, apart from its loss."""
        time, size = self._shares(change)
        return np.asarray(TIME_WEIGHT * time + SIZE_WEIGHT * size + LAYER_WEIGHT * change.raised)

    def corrected(self, loss: Array | float) -> Array:
        """Straight lines join the corrections, and no loss stays no loss."""
        if not self.corrections:
            return np.asarray(loss)
        predicted, shown = np.transpose([(0, 0), *sorted(self.corrections)])
        # Where a trial came out worse than one with fewer moves, the moves between gain nothing.
        shown = np.maximum.accumulate(shown)
        beyond = np.maximum(loss - predicted[-1], 0)
        return np.asarray(np.interp(loss, predicted, shown) + beyond)

    def _log_loss(self, loss: Array | float) -> Array:
        share = self.corrected(loss) / (self.start.loss or 1)
        return np.asarray(np.log(np.maximum(share, _ROUNDING)))

    def _shares(self, change: Totals) -> tuple[Array, Array]:
        """Of the start's time and size. A move is never made to save either."""
        time = (change.times / self.start.times).max(-1, initial=0)
        return time, np.maximum(change.bytes / self.start.bytes, 0)
