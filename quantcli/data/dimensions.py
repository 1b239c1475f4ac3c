"""Each dynamic dimension's size, from --shape or a default, the same wherever it appears."""

import math
import re
from collections.abc import Mapping, Sequence

import numpy as np

from quantcli.config.data import DataSettings
from quantcli.config.values import parse_shape
from quantcli.data.conform import describe_ports
from quantcli.errors import InputError
from quantcli.graph.demands import Demands, unnamed
from quantcli.graph.signature import Port, ids_port

SEQUENCE_LENGTH = 128
IMAGE_SIDE = 224
_FEATURE_MAP_SIDE = 32  # attention over a latent of a picture's size would take gigabytes
AUDIO_SAMPLES = 16000


class Dimensions:
    """Draws the inputs' shapes, one batch at a time."""

    def __init__(
        self,
        ports: Sequence[Port],
        demands: Mapping[str, Demands],
        config: DataSettings,
        longest: int | None,
    ) -> None:
        self._ports = ports
        self._demands = demands
        self._batch = config.batch_size or 1
        self._length = min(config.max_length or SEQUENCE_LENGTH, longest or 2**62)
        self._image = config.image_size or (IMAGE_SIDE, IMAGE_SIDE)
        self._image_is_given = config.image_size is not None
        self._axes = {port.name: _axes(port, config.shape.get(port.name)) for port in ports}
        self._ranges: dict[str, tuple[int, int]] = {}
        for name, text in config.shape.items():
            self._ask(name, text)

    def draw(self, rng: np.random.Generator) -> tuple[dict[str, tuple[int, ...]], dict[str, int]]:
        """Each input's shape, and each symbol's size."""
        sizes = {s: int(rng.integers(low, high + 1)) for s, (low, high) in self._ranges.items()}
        self._size_tokens(sizes)
        places = [
            (port, axis, symbol)
            for port in self._ports
            for axis, symbol in enumerate(self._axes[port.name])
            if isinstance(symbol, str)
        ]
        for port, axis, symbol in sorted(places, key=lambda place: _is_formula(place[2])):
            if symbol not in sizes:
                sizes[symbol] = _evaluate(symbol, sizes) or self._default(port, axis, sizes)
        shapes = {
            name: tuple(sizes[size] if isinstance(size, str) else size for size in axes)
            for name, axes in self._axes.items()
        }
        return shapes, sizes

    def _ask(self, name: str, text: str) -> None:
        symbols = {size for axes in self._axes.values() for size in axes}
        if name not in self._axes and name not in symbols:
            raise InputError(
                f"--shape {name}={text}: the model has no such input or dimension. It takes "
                f"{describe_ports(self._ports)}."
            )
        axes = self._axes.get(name, (name,))
        ranges = parse_shape(name, text)
        if len(axes) != len(ranges):
            raise InputError(
                f"--shape {name}={text}: has {len(ranges)} dimension(s), but {name!r} has "
                f"{len(axes)}. Give one size for each."
            )
        for axis, (size, asked) in enumerate(zip(axes, ranges, strict=True)):
            if isinstance(size, int) and asked != (size, size):
                raise InputError(
                    f"--shape {name}={text}: the model fixes axis {axis} at {size}. Use that size."
                )
            if isinstance(size, str) and self._ranges.setdefault(size, asked) != asked:
                raise InputError(
                    f"--shape {name}={text}: gives the dimension {size!r} a second size. Use the "
                    "same size wherever it appears."
                )

    def _size_tokens(self, sizes: dict[str, int]) -> None:
        """A decoder's mask covers the cache and the new tokens, whatever its symbol says."""
        ids = ids_port(self._ports)
        caches = [(p, p.past_axis) for p in self._ports if p.role == "cache"]
        pasts = [str(self._axes[p.name][axis]) for p, axis in caches if axis is not None]
        if ids is None or not pasts or not self._axes[ids.name]:
            return
        new = self._axes[ids.name][-1]
        masks = [
            self._axes[port.name][-1]
            for port in self._ports
            if port.role == "mask" and self._axes[port.name] and "encoder" not in port.name
        ]
        tokens = new if isinstance(new, int) else sizes.setdefault(new, self._length)
        totals = [int(sizes.get(str(m), m)) for m in masks if isinstance(m, int) or m in sizes]
        default = self._length - 1 if new == 1 else 0  # a one-token export needs a past
        asked = [sizes[s] for s in pasts if s in sizes] + [total - tokens for total in totals]
        past = asked[0] if asked else default
        for symbol in pasts:
            sizes.setdefault(symbol, max(past, 0))
        for mask in masks:
            if isinstance(mask, str):
                sizes.setdefault(mask, past + tokens)

    def _default(self, port: Port, axis: int, sizes: Mapping[str, int]) -> int:
        axes = self._axes[port.name]
        symbol = str(port.shape[axis] or "").lower() if port.shape else ""
        expected = self._demands[port.name].sizes
        if size := expected.get(axis) or expected.get(axis - len(axes)):
            return size
        if "batch" not in symbol and "channel" in symbol:
            return 3
        is_batch = "batch" in symbol or (axis == 0 and not re.search("seq|len|time", symbol))
        # Exporters often give one dimension a different symbol, or none, on each input.
        for other in self._axes.values():
            alike = (is_batch and axis == 0) or len(other) == len(axes)
            if alike and len(other) > axis and sizes.get(str(other[axis])):
                return sizes[str(other[axis])]
        if is_batch:
            return self._batch if len(axes) > 1 or "batch" in symbol else self._flat(port)
        if len(axes) == 4 and port.role is None:
            channels_last = axes[3] in (1, 3, 4)
            channels = expected.get(1, axes[1])
            is_feature_map = isinstance(channels, int) and channels > 3 and not channels_last
            if is_feature_map and not self._image_is_given:
                return _FEATURE_MAP_SIDE
            return (3, *self._image)[axis - 1 + channels_last]
        if len(axes) == 5:
            return 3 if axis == 1 else 32
        audio = re.search("input_values|audio|wav|samples", f"{port.name.lower()} {symbol}")
        return AUDIO_SAMPLES if audio and len(axes) == 2 else self._length

    def _flat(self, port: Port) -> int:
        """A vector is one value a sample, unless it is a flat list of indices."""
        return self._length if self._demands[port.name].below else self._batch


def _axes(port: Port, asked: str | None) -> tuple[int | str, ...]:
    shape = port.shape
    if shape is None:
        if asked is None:
            raise InputError(
                f"The model does not say what shape its input {port.name!r} has. Give one, as in "
                f"--shape {port.name}=1x3x224x224."
            )
        shape = (None,) * len(parse_shape(port.name, asked))
    # Some exporters call every dynamic dimension "?" or "None", though they differ.
    return tuple(
        unnamed(port.name, axis) if size is None or size in ("?", "None", "-1") else size
        for axis, size in enumerate(shape)
    )


def _is_formula(symbol: str) -> bool:
    return "+" in symbol or "*" in symbol


def _evaluate(symbol: str, sizes: Mapping[str, int]) -> int | None:
    """A sum of products, such as "2*frames + 1", if all its symbols have sizes."""
    terms = [[factor.strip() for factor in term.split("*")] for term in symbol.split("+")]
    if not all(factor.isdecimal() or factor in sizes for term in terms for factor in term):
        return None
    return sum(math.prod(int(sizes.get(factor, factor)) for factor in term) for term in terms)
