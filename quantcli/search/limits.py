"""How much time and size mixed precision may add: by the user's gates, and by default."""

import math
from dataclasses import dataclass

import numpy as np

from quantcli.arrays import Array
from quantcli.search.goal import Goal
from quantcli.search.objective import NO_UPGRADES, Limits, Objective
from quantcli.search.table import Table

_UNNOTICED_TIME = 1.05  # two timings of one model differ by as much
_UNNOTICED_BYTES = 250_000  # for a good verdict a small model may add this, up to its own size
_GAIN_KEPT = 1 / 3  # of the speedup over 1: with less, one might as well keep the float model
# Of the weights' bytes: under a bit for each weight, so that the model is still of its width.
_GROWTH = 0.1
_GROWTH_FROM_FEW_BITS = 0.12  # half a bit, as bytes are the only remedy there


@dataclass(frozen=True)
class Baseline:
    """What the limits need to know, beside the table."""

    float_times: Array  # the float model's, on each kind of CPU
    local_cpu: int  # the kind of this machine, on which --min-speedup will be measured
    weight_bytes: float  # the starting model's


def objective_for(table: Table, baseline: Baseline, goal: Goal) -> Objective:
    """Its losses are for trials to fill in."""
    growth = baseline.weight_bytes * (_GROWTH_FROM_FEW_BITS if goal.few_bits else _GROWTH)
    # Once the goal is met, a user would sooner miss speed than more accuracy.
    upgrades = Limits(table.bytes + growth, [time * _UNNOTICED_TIME for time in table.times])
    return Objective(
        table.start,
        goal_loss=table.loss,
        is_gate=goal.is_gate,
        gates=_gates(table, baseline, goal),
        allowance=_allowance(table, baseline, upgrades),
        upgrades=upgrades if goal.takes_cheap_upgrades else NO_UPGRADES,
    )


def _allowance(table: Table, baseline: Baseline, least: Limits) -> Limits:
    """Within it, the model is still what one quantizes for: clearly faster and smaller."""
    most_bytes = max(least.bytes, table.bytes + min(_UNNOTICED_BYTES, table.bytes))
    if not table.times:
        return Limits(most_bytes)
    gain = baseline.float_times / table.times - 1
    times = baseline.float_times / (1 + gain * _GAIN_KEPT)
    return Limits(most_bytes, np.maximum(times, least.times).tolist())


def _gates(table: Table, baseline: Baseline, goal: Goal) -> Limits:
    """A gate that even the start misses still leaves the moves that add nothing to it."""
    gates = goal.gates
    most_bytes = max(gates.max_size * 1e6, table.bytes) if gates.max_size else math.inf
    times = [math.inf] * len(table.times)
    if gates.min_speedup and times:
        cpu = baseline.local_cpu
        times[cpu] = max(baseline.float_times[cpu] / gates.min_speedup, table.times[cpu])
    return Limits(most_bytes, times)
