"""Seeded random inputs that a model accepts, for when there is no data."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.config.data import DataSettings
from quantcli.data.conform import describe_ports, is_float, shape_text
from quantcli.data.dimensions import IMAGE_SIDE, Dimensions
from quantcli.data.pictures.steps import Size
from quantcli.data.reading import Reading, check_size
from quantcli.errors import InputError
from quantcli.graph.demands import Demands, annotated_copy, demands_on, position_limit
from quantcli.graph.signature import Port, Role, input_ports
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.options import unoptimized

UNBOUNDED_INTEGERS = 10  # an integer that nothing bounds is drawn below this
SEQUENCE_ELEMENTS = 2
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
        shape = self.shapes[port.name]
        role = port.role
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
