"""Choose a group's divisors, by the rounding noise that they leave in its readers' outputs."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from quantcli.algorithms.equalization.groups import Group
from quantcli.arrays import Array
from quantcli.calibration.statistics import Channels, TensorStatistics
from quantcli.graph.edit import name_of
from quantcli.graph.layers import Layer
from quantcli.numerics.formats import INT8

_STRENGTHS = (0.25, 0.5, 0.75, 1.0)
_OUTPUTS = 256  # of a layer's output channels, which stand for them all
_COMPENSATED = 0.5  # the share of weight noise that GPTQ leaves
_HEADROOM = 2  # between a channel's extreme and a Clip's bound


@dataclass(frozen=True)
class Noise:
    """How a layer gets quantized."""

    input_steps: int  # across the input's range; 0 if it is not rounded
    levels: float  # steps from zero to the largest weight
    block: int | None  # inputs that share a weight scale; None: all


def best_divisor(
    group: Group,
    statistics: Mapping[str, TensorStatistics],
    noise: Mapping[str, Noise],
    written: Collection[str],
    fit_statistics: Mapping[str, TensorStatistics],
) -> tuple[Array, float]:
    """One divisor for each channel, and the share of the noise that remains with it.

    Divisors fitted to every batch's extremes would leave no room for new data, where a channel
    that was quiet may be the loudest. So they are fitted to the `fit_statistics` of a few batches,
    or else to the channels' power, and judged by the extremes of all the batches.
    """
    ones = np.ones(group.readers[0].input_channels)
    inputs = [name_of(layer.input or layer.node) for layer in group.readers]
    others = [name for name in map(name_of, group.values) if name in written and name not in inputs]
    channels = {}
    for name in (*inputs, *others, *group.clamps):
        tensor = statistics.get(name)
        if (
            not tensor
            or not tensor.channels
            or len(tensor.channels.low) != len(ones)
            or tensor.masked
        ):
            return ones, 1
        channels[name] = tensor.channels
    readers = [
        _Reader(x, channels[name], noise[x.key])
        for x, name in zip(group.readers, inputs, strict=True)
    ]
    gain = np.mean([reader.gain for reader in readers], 0)

    steps = max(noise[layer.key].input_steps for layer in group.readers) or INT8.input_steps

    def total(divisor: Array) -> float:
        passing = sum(_input_noise(channels[name], gain, divisor, steps) for name in others)
        return passing + sum(reader.noise(divisor) for reader in readers)

    quantizes_inputs = any(noise[layer.key].input_steps for layer in group.readers)
    sizes = []
    for name, whole in channels.items():
        seen = (
            fit_statistics[name].channels if quantizes_inputs and name in fit_statistics else None
        )
        sizes.append(seen.absmax if seen else np.sqrt(whole.power))
    size = np.max([size / (size.max() or 1) for size in sizes], 0)
    if not size.any() or not gain.any() or not total(ones) > 0:
        return ones, 1
    trials = [_within_clamps(d, group, channels) for d in _divisors(size, np.sqrt(gain))]
    totals = [total(divisor) for divisor in trials]
    return trials[int(np.argmin(totals))].astype(np.float32), min(totals) / total(ones)


def _divisors(size: Array, weight: Array) -> Iterator[Array]:
    # Only loud channels are brought down; quiet ones are not stretched.
    size = np.maximum(size, np.median(size[size > 0]))
    weight = np.maximum(weight, np.median(weight[weight > 0]))
    for strength in _STRENGTHS:
        for divisor in (size**strength, size**strength / weight ** (1 - strength)):
            yield divisor / divisor.max()


def _within_clamps(divisor: Array, group: Group, channels: Mapping[str, Channels]) -> Array:
    """A Clip's bounds stay as they are, so a channel may only grow until it meets them."""
    for name, (low, high) in group.clamps.items():
        share = np.maximum(channels[name].high / high, channels[name].low / low if low else 0)
        divisor = np.maximum(divisor, np.minimum(share * _HEADROOM, 1))
    return divisor


def _input_noise(channels: Channels, gain: Array, divisor: Array, steps: int) -> float:
    width = (channels.high / divisor).max(initial=0) - (channels.low / divisor).min(initial=0)
    return (width / steps) ** 2 * float(gain @ divisor**2)


class _Reader:
    """Rounding noise (step^2 / 12) over signal power. The 12 is left out, as only ratios matter."""

    def __init__(self, layer: Layer, channels: Channels, noise: Noise) -> None:
        self._channels = channels
        self._noise = noise
        _, matrix = layer.thinned(_OUTPUTS)
        width = layer.input_channels // layer.groups
        weights = np.abs(matrix).reshape(layer.groups, -1, width, matrix.shape[2])
        energy = np.square(weights, dtype=np.float64).sum((1, 3)).ravel()
        signal = float(energy @ channels.power) or 1
        self.gain = energy / signal
        self._power = channels.power * weights.shape[1] / signal
        self._peaks = weights.max(1).reshape(layer.input_channels, -1)
        self._block = noise.block or width

    def noise(self, divisor: Array) -> float:
        filler = -len(divisor) % self._block
        peaks = np.pad(self._peaks * divisor[:, None].astype(np.float32), ((0, filler), (0, 0)))
        steps = peaks.reshape(-1, self._block, peaks.shape[1]).max(1) / self._noise.levels
        power = np.pad(self._power / divisor**2, (0, filler)).reshape(-1, self._block).sum(1)
        from_weights = _COMPENSATED * float(np.square(steps, dtype=np.float64).sum(1) @ power)
        if not self._noise.input_steps:
            return from_weights
        return from_weights + _input_noise(
            self._channels, self.gain, divisor, self._noise.input_steps
        )
