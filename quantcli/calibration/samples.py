"""A seeded sample of what each layer's weight gets multiplied by, kept in scratch files."""

import copy
import math
import weakref
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from quantcli.arrays import Array
from quantcli.calibration.hessians import Hessian, finite_rows
from quantcli.calibration.walk import BlockWalk
from quantcli.graph.edit import name_of
from quantcli.graph.layers import Layer
from quantcli.graph.signature import Padding, without_padding
from quantcli.graph.storage import scratch, write_scratch

_ROWS_PER_INPUT = 8
_FEWEST_ROWS = 4096
_MOST_ROWS = 16384
ROWS_FOR_MEANS = 2048
_ROWS_FOR_NOISE = 384  # enough to tell how much error a format leaves in a layer's result
_MOST_PRODUCTS = 3 * 10**10  # rows x inputs x inputs, for their correlations
_VALUE_BYTES = 2  # bfloat16: a float32's range, and more digits than any search needs


@dataclass(frozen=True)
class Window:
    """Which patches of its input a convolution multiplies by its weight."""

    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[int, ...]
    auto_pad: str
    groups: int

    def starts(self, axis: int, size: int) -> Array:
        """Where each patch starts along a spatial axis; below 0 in the padding."""
        stride = self.strides[axis]
        extent = self.dilations[axis] * (self.kernel[axis] - 1) + 1
        before = self.pads[axis]
        after = self.pads[axis + len(self.kernel)]
        if self.auto_pad.startswith("SAME"):
            total = max(0, (math.ceil(size / stride) - 1) * stride + extent - size)
            before = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        return np.arange(-before, size + after - extent + 1, stride)


def _rows_for_correlations(layer: Layer) -> int:
    wanted = min(max(_ROWS_PER_INPUT * layer.fan_in, _FEWEST_ROWS), _MOST_ROWS)
    affordable = max(_MOST_PRODUCTS // layer.fan_in**2, 2 * layer.fan_in)
    wanted = min(wanted, affordable)
    return wanted // 4 if layer.depthwise else wanted


class _RowFile:
    def __init__(self, width: int) -> None:
        self.width = width
        self.wanted = 0
        self.rows = 0
        self.path = scratch().new_file()
        weakref.finalize(self, self.path.unlink, missing_ok=True)


class Samples:
    """A monitor callback. Layers that read the same rows share them.

    Linear layers that get their Hessians from a `walk` keep few rows, unless `keeps_rows`.
    """

    def __init__(
        self,
        layers: Sequence[Layer],
        batches: int,
        limit: float,
        seed: int,
        walk: BlockWalk | None = None,
        keeps_rows: bool = False,
    ) -> None:
        self.walk = walk
        self._batches = batches
        self._seed = seed
        self._begun = 0
        self._padding = Padding()
        self._files: defaultdict[str, dict[Window | None, _RowFile]] = defaultdict(dict)
        self._by_layer: dict[str, _RowFile] = {}
        self._centres: Mapping[_RowFile, Array] = {}
        self._divisors: Mapping[str, Array] = {}
        for layer in layers:
            if not layer.computes or layer.input is None:
                continue
            files = self._files[name_of(layer.input)]
            file = files.setdefault(window_of(layer), _RowFile(layer.groups * layer.fan_in))
            wanted = _rows_for_correlations(layer)
            if walk and layer.kind == "linear" and not keeps_rows:
                wanted = ROWS_FOR_MEANS if layer.takes_bias else _ROWS_FOR_NOISE
            file.wanted = max(file.wanted, wanted)
            self._by_layer[layer.key] = file
        every_file = set(self._by_layer.values())
        total = sum(file.wanted * file.width for file in every_file) * _VALUE_BYTES
        for file in every_file:
            file.wanted = int(file.wanted * min(1, limit / total))

    @property
    def names(self) -> list[str]:
        return list(self._files)

    def begin(self, padding: Padding) -> None:
        self._begun += 1
        self._padding = padding

    def __call__(self, name: str, array: Array) -> None:
        random = np.random.default_rng([self._seed, self._begun, zlib.crc32(ascii(name).encode())])
        for window, file in self._files[name].items():
            count = math.ceil(file.wanted * self._begun / self._batches) - file.rows
            if count <= 0 or not array.size:
                continue
            if window is None:
                rows = without_padding(array, self._padding.real(name)).reshape(-1, file.width)
                if count < len(rows):
                    rows = rows[random.choice(len(rows), count, replace=False)]
            else:
                rows = sample_patches(array, window, count, random)
            rows = finite_rows(rows)
            write_scratch(file.path, [rows.astype(ml_dtypes.bfloat16).view(np.uint16).data])
            file.rows += len(rows)

    def rows(self, layer: Layer, most: int | None = None) -> Array:
        """As [groups, rows, K], evenly thinned to `most`. The layer must have a `source`."""
        file = self._by_layer[layer.key]
        halves = np.memmap(file.path, ml_dtypes.bfloat16, "r").reshape(file.rows, layer.groups, -1)
        halves = halves[:: math.ceil(file.rows / (most or file.rows))].transpose(1, 0, 2)
        rows = np.asarray(halves).astype(np.float32, order="C")
        if file in self._centres:
            rows -= self._centres[file]
        if (divisor := self._divisor(layer)) is not None:
            rows *= (1 / divisor)[:, None]
        return rows

    def hessian(self, layer: Layer) -> Hessian:
        """Over every row if the walk covers the layer, and else over the sampled ones."""
        if not (self.walk and self.walk.covers(layer)):
            return Hessian(self.rows(layer))
        hessian = self.walk.hessian(layer)
        if (divisor := self._divisor(layer)) is not None:
            hessian.rescale(divisor)
        return hessian

    def centred(self, centres: Mapping[str, Array]) -> "Samples":
        """For a graph in which these inputs of linear layers have had their centres subtracted."""
        view = copy.copy(self)
        view._centres = {self._files[name][None]: centre for name, centre in centres.items()}
        return view

    def rescaled(self, divisors: Mapping[str, Array]) -> "Samples":
        """For a graph in which these tensors have had their channels divided."""
        view = copy.copy(self)
        view._divisors = divisors
        return view

    def source(self, layer: Layer) -> object:
        """Equal for layers that share their rows, and None for one that has none."""
        file = self._by_layer.get(layer.key)
        return (file, layer.input) if file and file.rows else None

    def _divisor(self, layer: Layer) -> Array | None:
        """As [groups, K]."""
        divisor = self._divisors.get(name_of(layer.input or layer.node))
        return None if divisor is None else layer.per_input(divisor)


def window_of(layer: Layer) -> Window | None:
    if layer.kind != "conv":
        return None
    kernel = layer.shape[2:]
    attributes = layer.node.attributes
    return Window(
        kernel,
        tuple(attributes.get_ints("strides", [1] * len(kernel))),
        tuple(attributes.get_ints("dilations", [1] * len(kernel))),
        tuple(attributes.get_ints("pads", [0] * 2 * len(kernel))),
        attributes.get_string("auto_pad", "NOTSET"),
        layer.groups,
    )


def sample_patches(array: Array, window: Window, count: int, random: np.random.Generator) -> Array:
    """Up to `count` patches as rows, ordered by group, then kernel position, then channel."""
    samples, channels, *sizes = array.shape
    starts = [window.starts(axis, size) for axis, size in enumerate(sizes)]
    grid = (samples, *map(len, starts))
    count = min(count, math.prod(grid))
    chosen = np.sort(random.choice(math.prod(grid), count, replace=False))
    sample, *places = np.unravel_index(chosen, grid)
    offsets = np.indices(window.kernel).reshape(len(sizes), -1)
    flat = np.zeros((count, offsets.shape[1]), np.intp)
    inside = np.ones(flat.shape, bool)
    for axis, size in enumerate(sizes):
        position = starts[axis][places[axis], None] + offsets[axis] * window.dilations[axis]
        inside &= (position >= 0) & (position < size)
        flat = flat * size + position.clip(0, size - 1)
    patches = array.reshape(samples, channels, -1)[sample[:, None], :, flat]
    patches[~inside] = 0
    grouped = patches.reshape(count, offsets.shape[1], window.groups, channels // window.groups)
    return grouped.transpose(0, 2, 1, 3).reshape(count, offsets.shape[1] * channels)
