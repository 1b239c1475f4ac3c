"""The error in an output that no task reads, a group of like channels at a time.

    score = 100 x (1 - RMS error / spread)

The spread is the group's standard deviation, so an offset earns nothing. It is held to a few times
the spread between samples, so neither does a pattern that is the same for every input.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from quantcli.arrays import Array
from quantcli.evaluation.interval import ErrorRate
from quantcli.evaluation.parts import Measure
from quantcli.evaluation.tally import scale_groups
from quantcli.evaluation.tasks.evidence import is_unit

# An output beside a task's is seldom used as it stands, so less is asked of it than of one alone.
BESIDE_A_TASK = Measure("of the signal kept", good=90, broken=70, counted=False)
SAME_VALUES = Measure("same values", good=95, broken=80)

# The best constant answer then loses a quarter of the score at least.
_MOST_TIMES_WHAT_VARIES = 4
_STEADY = 1e-12  # values whose variance is below this share of their power are constants
_LEAST_PROBABILITY_SPREAD = 0.02  # no one reads the digits of a probability that stays near 0
_MOST_POSITIONS = 1 << 20  # whose means are kept
_MOST_BLOCKS = 32  # of neighbouring channels, in which each sample's error is kept
# A few channels are more likely different quantities than one vector, so they are split sooner.
_FEW_CHANNELS = 32
_WIDEST_GROUP = 8  # of a few channels: its largest spread over its smallest
_ENOUGH_VALUES = 16  # to trust a single channel's spread
_RUINED_CHANNEL = 0.5  # its RMS error over its spread
_STANDS_OUT = 4  # times that of its group's median channel


class Group(NamedTuple):
    axis: int | None
    channels: tuple[int, ...] | None  # None: all
    rate: ErrorRate


@dataclass
class _Channels:
    """Sums for each index of one axis."""

    sums: Array  # [count, value, square or squared error, channel]
    sample_noise: list[Array] = field(default_factory=list)  # each [samples, blocks]

    @property
    def size(self) -> int:
        return int(self.sums.shape[1])

    @property
    def block(self) -> int:
        return math.ceil(self.size / _MOST_BLOCKS)

    @property
    def variation(self) -> Array:
        """Each channel's sum of squares about its own mean."""
        count, total, power, _ = self.sums
        variation: Array = power - np.square(total) / np.maximum(count, 1)
        return np.where(variation > _STEADY * power, variation, 0)


class ValueErrors:
    """Takes pairs of float arrays of one shape, with rows first and at least one more axis."""

    def __init__(self) -> None:
        self._axes: dict[int | None, _Channels] = {}  # None is the whole, as one channel
        self._shape: tuple[int, ...] = ()  # of the first row
        self._position_sums: Array | None = None  # while every row has that shape
        self._rows = 0
        self._sample_power: list[Array] = []
        self._unit_range = True

    def add(self, wanted: Array, found: Array, *, one_sample: bool) -> tuple[Array, Array]:
        """Gives each sample's squared error and signal. Each row is a sample, or all are one."""
        finite = np.isfinite(wanted)
        signal = wanted.astype(np.float64)
        noise = np.square(found - signal)
        if not finite.all():
            signal[~finite] = 0
            noise[~finite] = 0
        noise[np.isnan(noise)] = np.inf
        power = np.square(signal)
        self._unit_range = self._unit_range and is_unit(np.array([signal.min(), signal.max()]))
        self._follow_shape(signal)
        for axis, channels in self._axes.items():
            by_row = [_by_channel(array, axis) for array in (finite, signal, power, noise)]
            channels.sums += [array.sum(0) for array in by_row]
            blocks = np.add.reduceat(by_row[3], range(0, channels.size, channels.block), 1)
            channels.sample_noise.append(blocks.sum(0, keepdims=True) if one_sample else blocks)
        sample_power = power.reshape(1 if one_sample else len(power), -1).sum(1)
        self._sample_power.append(sample_power)
        return self._axes[None].sample_noise[-1][:, 0], sample_power

    def groups(self) -> list[Group]:
        """They cover the output, the worst first. They lie on the axis that shows the worst."""
        if not self._axes or not self._axes[None].sums[0, 0]:
            return []
        whole = [Group(None, None, self._rate(None, np.array([0])))]
        choices = []
        for axis, channels in self._axes.items():
            if len(members := _like_channels(channels)) > 1:
                groups = [Group(axis, tuple(m.tolist()), self._rate(axis, m)) for m in members]
                choices.append(sorted(groups, key=lambda group: -group.rate.value))
        return max(choices, key=lambda groups: groups[0].rate.value, default=whole)

    def _follow_shape(self, signal: Array) -> None:
        """Only an axis whose size never changes can hold channels."""
        shape = signal.shape[1:]
        if not self._axes:
            self._shape = shape
            self._axes = {None: _Channels(np.zeros((4, 1)))}
            long_axes = [axis for axis, size in enumerate(shape, 1) if size > 1]
            for axis in long_axes[:1] + long_axes[-1:]:
                self._axes[axis] = _Channels(np.zeros((4, signal.shape[axis])))
            if math.prod(shape) <= _MOST_POSITIONS:
                self._position_sums = np.zeros(shape)
        if shape != self._shape:
            self._position_sums = None
            for steady in filter(None, list(self._axes)):
                if (
                    len(shape) != len(self._shape)
                    or signal.shape[steady] != self._axes[steady].size
                ):
                    del self._axes[steady]
        self._rows += len(signal)
        if self._position_sums is not None:
            self._position_sums += signal.sum(0)

    def _rate(self, axis: int | None, members: Array) -> ErrorRate:
        channels = self._axes[axis]
        powers = np.concatenate(self._sample_power)
        noise = float(channels.sums[3, members].sum())
        if not noise:
            return ErrorRate(0, 0, 0, len(powers), root=True)
        signal = self._signal(axis, members)
        blocks = np.unique(members // channels.block)
        by_sample = np.concatenate(channels.sample_noise)[:, blocks].sum(1)
        if math.isfinite(by_sample.sum()):
            by_sample = by_sample / by_sample.sum() * noise  # a block may hold other channels too
        shares = powers / powers.sum() if powers.any() else np.full(len(powers), 1 / len(powers))
        rate = ErrorRate.of_energies(by_sample, signal * shares)
        return rate or ErrorRate(1, 0, 0, len(powers), root=True)  # the float model gave only 0

    def _signal(self, axis: int | None, members: Array) -> float:
        """The sum of squares that a group's error is measured against."""
        count, total, power, _ = self._axes[axis].sums[:, members].sum(1).tolist()
        signal = power - total * (total / max(count, 1))
        if signal <= _STEADY * power:
            return float(power)
        varying = self._between_samples(axis, members)
        if varying > _STEADY * power:
            signal = min(signal, _MOST_TIMES_WHAT_VARIES**2 * varying)
        if self._unit_range and axis is not None:
            whole = float(self._axes[None].variation[0] / self._axes[None].sums[0, 0])
            signal = max(signal, count * min(_LEAST_PROBABILITY_SPREAD**2, whole))
        return float(signal)

    def _between_samples(self, axis: int | None, members: Array) -> float:
        """The squared error of the best constant answer."""
        channels = self._axes[axis]
        if self._position_sums is not None:
            steady = _by_channel(np.square(self._position_sums)[None], axis)[0] / self._rows
            return float((channels.sums[2] - steady)[members].sum())
        if axis is None:
            return min(float(other.variation.sum()) for other in self._axes.values())
        return float(channels.variation[members].sum())


class ChangedValues:
    """The same for integers, flags and text, which are right or wrong."""

    def __init__(self) -> None:
        self._changed: list[Array] = []
        self._totals: list[Array] = []
        self._counts: Counter[Any] = Counter()  # of each batch's commonest values

    def add(self, wanted: Array, found: Array, *, one_sample: bool) -> tuple[Array, Array]:
        changed = (wanted != found).reshape(1 if one_sample else len(wanted), -1)
        self._changed.append(changed.sum(1))
        self._totals.append(np.full(len(changed), changed.shape[1]))
        values, counts = np.unique(wanted, return_counts=True)
        self._counts[values[counts.argmax()]] += int(counts.max())
        return self._changed[-1], self._totals[-1]

    def groups(self) -> list[Group]:
        if not self._changed:
            return []
        totals = np.concatenate(self._totals).astype(np.float64)
        varying = totals.sum() - max(self._counts.values())
        if varying:
            totals *= min(1, _MOST_TIMES_WHAT_VARIES * varying / totals.sum())
        rate = ErrorRate.of(np.concatenate(self._changed), totals, counted=True)
        return [Group(None, None, rate)] if rate else []


def _by_channel(array: Array, axis: int | None) -> Array:
    """Summed to [rows, channels]."""
    if axis is None:
        return array.reshape(len(array), -1).sum(1, keepdims=True)
    others = tuple(other for other in range(1, array.ndim) if other != axis)
    summed: Array = array.sum(others)
    return summed


def _like_channels(channels: _Channels) -> list[Array]:
    """Groups of about the same spread, and apart from them the constants and the ruined."""
    count, _, power, noise = channels.sums
    variation = channels.variation
    values = int(count.max())
    if values < 2 or not variation.any():
        return scale_groups(power, max(values, 1))
    varying = np.flatnonzero(variation)
    groups = scale_groups(variation, values - 1) or [varying]
    if values >= _ENOUGH_VALUES:
        if channels.size <= _FEW_CHANNELS:
            groups = [narrow for group in groups for narrow in _narrowed(group, variation)]
        groups = [split for group in groups for split in _ruined_apart(group, variation, noise)]
    constants = np.flatnonzero((variation == 0) & (power > 0))
    if len(constants):
        groups.append(constants)
    # A channel with no signal has no scale of its own, so its error counts with the largest group.
    silent = np.setdiff1d(np.arange(channels.size), np.concatenate(groups))
    groups.sort(key=len, reverse=True)
    groups[0] = np.union1d(groups[0], silent)
    return groups


def _narrowed(group: Array, variation: Array) -> list[Array]:
    """Split at the widest gap, until no group's spreads are far apart."""
    order = group[np.argsort(variation[group], kind="stable")]
    spreads = np.sqrt(variation[order])
    if spreads[-1] <= _WIDEST_GROUP * spreads[0]:
        return [np.sort(group)]
    cut = int((spreads[1:] / spreads[:-1]).argmax()) + 1
    return _narrowed(order[:cut], variation) + _narrowed(order[cut:], variation)


def _ruined_apart(group: Array, variation: Array, noise: Array) -> list[Array]:
    """One lost channel among hundreds would hardly move their score."""
    typical = variation[group] >= np.median(variation[group]) / 4
    errors = np.sqrt(noise[group] / variation[group])
    ruined = typical & (errors > max(_RUINED_CHANNEL, _STANDS_OUT * np.median(errors)))
    if not ruined.any():
        return [group]
    return [group[~ruined], group[ruined]]
