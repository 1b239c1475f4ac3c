"""Seeded random inputs that a model accepts, for when there is no data.

A dynamic dimension gets its size from --shape or a default, the same wherever it appears.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.config.parts import DataSettings
from quantcli.config.values import parse_shape
from quantcli.data.conform import describe_ports, is_float, shape_text
from quantcli.data.pictures.steps import Size
from quantcli.data.reading import Reading, check_size
from quantcli.errors import InputError
from quantcli.graph.demands import Demands, annotated_copy, demands_on, position_limit, unnamed
from quantcli.graph.signature import Port, Role, ids_port, input_ports
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.options import unoptimized

UNBOUNDED_INTEGERS = 10  # an integer that nothing bounds is drawn below this
SEQUENCE_ELEMENTS = 2
SEQUENCE_LENGTH = 128
IMAGE_SIDE = 224
AUDIO_SAMPLES = 16000
USUAL_SIZE = IMAGE_SIDE, IMAGE_SIDE
# After the usual: networks that halve the size many times, then readers of lines of text.
_SIZES = (USUAL_SIZE, (256, 256), (384, 384), (48, 320), (32, 320), (32, 32))


def random_batches(model: ir.Model, count: int, config: DataSettings) -> Iterator[dict[str, Array]]:
    """The model is read, and the settings checked, before the first batch is asked for."""
    ports = input_ports(model)
    _check_ranges(ports, config)
    annotated = annotated_copy(model)
    demands = {value.name or "": demands_on(value) for value in annotated.graph.inputs}
    dimensions = Dimensions(ports, demands, config, position_limit(annotated))
    rng = np.random.default_rng(config.seed)

    def batch() -> dict[str, Array]:
        shapes, sizes = dimensions.draw(rng)
        largest = max(shapes, key=lambda name: math.prod(shapes[name]), default="")
        check_size(
            8 * sum(map(math.prod, shapes.values())),  # values are drawn in 64 bits
            f"Random input {largest!r} of shape {shape_text(shapes.get(largest, ()))}",
            "Give a smaller --shape.",
        )
        filler = _Filler(rng, ports, shapes, sizes)
        return {p.name: filler.fill(p, demands[p.name], config.range.get(p.name)) for p in ports}

    return (batch() for _ in range(count))


@dataclass
class _Filler:
    rng: np.random.Generator
    ports: Sequence[Port]
    shapes: Mapping[str, tuple[int, ...]]
    sizes: Mapping[str, int]

    def fill(self, port: Port, demands: Demands, asked: tuple[float, float] | None) -> Any:
        arrays = [
            np.asarray(self._values(port, demands, asked), port.dtype, order="C")
            for _ in range(SEQUENCE_ELEMENTS if port.sequence else 1)
        ]
        return arrays if port.sequence else arrays[0]

    def _values(self, port: Port, demands: Demands, asked: tuple[float, float] | None) -> Any:
        shape, role = self.shapes[port.name], port.role
        dtype = port.dtype or np.dtype(np.float32)
        if dtype.kind == "O":
            return self.rng.choice(["one", "two words", "three more words"], shape)
        if asked and is_float(dtype):
            return self.rng.uniform(*asked, shape)
        if asked:
            return self.rng.integers(math.ceil(asked[0]), math.floor(asked[1]) + 1, shape)
        if role == "use_cache":
            return np.full(shape, self._past() > 0)
        if role == "mask" and is_float(dtype) and len(shape) == 4 and "att" in port.name:
            return np.zeros(shape)  # added to the scores
        if role == "mask" or (demands.mask and not demands.below and not is_float(dtype)):
            return self._mask(shape, padded=not self._past())
        if dtype.kind == "b":
            return self.rng.integers(0, 2, shape)
        if is_float(dtype) and not demands.below:
            normal = self.rng.standard_normal(shape)
            return np.abs(normal) + 0.1 if demands.positive else normal
        return self._integers(port, demands, role)

    def _integers(self, port: Port, demands: Demands, role: Role | None) -> Any:
        shape = self.shapes[port.name]
        low = max([0, *demands.at_least])
        ends = [size + offset for s, offset in demands.below if (size := self._size(s))]
        dtype = port.dtype
        # Bytes are pixels, and use their whole range.
        if dtype is not None and dtype.kind in "iu" and (dtype.itemsize == 1 or ends):
            ends.append(np.iinfo(dtype).max + 1)
        end = max(low + 1, min(ends, default=2 if role == "types" else low + UNBOUNDED_INTEGERS))
        total = self._size(demands.sums_to)
        if total is not None:
            return self._parts(total, shape)
        if role == "positions" and shape:
            positions = np.arange(shape[-1]) + self._past()
            return np.broadcast_to(
                positions.clip(low, end - 1) if ends else positions, shape
            ).copy()
        if len(shape) <= 2 and re.search(r"(^|_)(len|lens|lengths?|offsets)$", port.name.lower()):
            lengths = self._lengths(port, end - 1 if ends else None)
            if lengths is not None:
                return lengths
        return self.rng.integers(low, end, shape)

    def _lengths(self, port: Port, most: int | None) -> Any:
        """Lengths or offsets that describe another input, known by name alone."""
        shape = self.shapes[port.name]
        others = [other for name, other in self.shapes.items() if name != port.name and other]
        described = max(others, key=math.prod, default=None)
        if described is None:
            return None
        if len(described) == 1:  # bags, laid end to end
            parts = self._parts(described[0], shape)
            return parts.cumsum().reshape(shape) - parts if "offsets" in port.name else parts
        if "offsets" in port.name:
            return None
        free = [
            size
            for other in self.ports
            if self.shapes[other.name] is described and other.shape
            for size, declared in zip(described[1:], other.shape[1:], strict=True)
            if not isinstance(declared, int)
        ]
        longest = max(1, most or (free[0] if free else described[1]))
        lengths = self.rng.integers((longest + 1) // 2, longest + 1, math.prod(shape))
        lengths[:1] = longest  # models size their masks by the largest
        return np.sort(lengths)[::-1].reshape(shape)

    def _parts(self, total: int, shape: tuple[int, ...]) -> Array:
        """Whole numbers that sum to `total`, none of them zero if that can be helped."""
        count = math.prod(shape)
        if not count:
            return np.zeros(shape, np.int64)
        floor = int(total >= count)
        return (self.rng.multinomial(total - floor * count, [1 / count] * count) + floor).reshape(
            shape
        )

    def _mask(self, shape: tuple[int, ...], padded: bool) -> Array:
        """Ones, then some padding; the first row is full, as in a batch padded to its longest."""
        if len(shape) != 2 or not padded:
            return np.ones(shape, bool)
        lengths = self.rng.integers((shape[1] + 1) // 2, shape[1] + 1, (shape[0], 1))
        lengths[:1] = shape[1]
        return np.arange(shape[1]) < lengths

    def _past(self) -> int:
        for port in self.ports:
            if port.role == "cache" and (axis := port.past_axis) is not None:
                return self.shapes[port.name][axis]
        return 0

    def _size(self, size: int | str | None) -> int | None:
        return self.sizes.get(size) if isinstance(size, str) else size


def _check_ranges(ports: Sequence[Port], config: DataSettings) -> None:
    dtypes = {port.name: port.dtype for port in ports}
    for name, (low, high) in config.range.items():
        flag = f"--range {name}={low:g}:{high:g}"
        if name not in dtypes:
            raise InputError(f"{flag}: no such input. The model takes {describe_ports(ports)}.")
        if not math.isfinite(high - low):
            raise InputError(f"{flag}: give two finite numbers.")
        dtype = dtypes[name]
        if dtype is not None and dtype.kind in "biu":
            least, most = (
                (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            )
            if not least <= math.ceil(low) <= math.floor(high) <= min(most, 2**62):
                raise InputError(f"{flag}: the input is {dtype}. Give whole numbers that it holds.")


class Dimensions:
    """Draws the inputs' shapes, one batch at a time."""

    def __init__(
        self,
        ports: Sequence[Port],
        demands: Mapping[str, Demands],
        config: DataSettings,
        longest: int | None,
    ) -> None:
        self._ports, self._demands = ports, demands
        self._batch = config.batch_size or 1
        self._length = min(config.max_length or SEQUENCE_LENGTH, longest or 2**62)
        self._image = config.image_size or (IMAGE_SIDE, IMAGE_SIDE)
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
        axes, ranges = self._axes.get(name, (name,)), parse_shape(name, text)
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


def unusual_image_size(reading: Reading) -> Size | None:
    """A size that runs, for a model that declares any size but fails on the usual one."""
    config = reading.config
    if config.image_size or config.shape or not any(map(_is_free_image, reading.ports)):
        return None
    try:
        session = OnnxRuntime("model").adjusted(unoptimized).open(reading.model)
    except InputError:  # reported by the step that runs the model, which knows its name
        return None
    for size in _SIZES:
        with suppress(InputError):
            trial = replace(config, image_size=size, batch_size=None)
            session.run(next(random_batches(reading.model, 1, trial)))
            return None if size == USUAL_SIZE else size
    return None


def _is_free_image(port: Port) -> bool:
    shape = port.shape or ()
    free = sum(not isinstance(size, int) for size in shape[1:])
    return len(shape) == 4 and free >= 2 and port.role is None
