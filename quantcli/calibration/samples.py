"""A seeded sample of what each layer's weight gets multiplied by, kept in scratch files."""

import copy
import math
import weakref
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from quantcli.arrays import Array, Batch
from quantcli.calibration.patches import Window, sample_patches, window_of
from quantcli.graph.edit import name_of
from quantcli.graph.layers import Layer
from quantcli.graph.padding import padding_mask, without_padding
from quantcli.graph.storage import scratch, write_scratch

_ROWS_PER_INPUT, _FEWEST_ROWS, _MOST_ROWS = 8, 4096, 16384
_MOST_PRODUCTS = 3 * 10**10  # rows x inputs x inputs, for their correlations
_VALUE_BYTES = 2  # bfloat16: a float32's range, and more digits than any search needs


class _Pile:
    def __init__(self, layer: Layer) -> None:
        self.width = layer.groups * layer.fan_in
        self.wanted = min(max(_ROWS_PER_INPUT * layer.fan_in, _FEWEST_ROWS), _MOST_ROWS)
        affordable = max(_MOST_PRODUCTS // layer.fan_in**2, 2 * layer.fan_in)
        self.wanted = min(self.wanted, affordable)
        self.wanted //= 4 if layer.depthwise else 1
        self.rows = 0
        self.path = scratch().new_file()
        weakref.finalize(self, self.path.unlink, missing_ok=True)


class Samples:
    """A monitor callback. Layers that read the same rows share them."""

    def __init__(self, layers: Sequence[Layer], batches: int, limit: float, seed: int) -> None:
        self._batches, self._seed, self._begun = batches, seed, 0
        self._mask: Array | None = None
        self._piles: defaultdict[str, dict[Window | None, _Pile]] = defaultdict(dict)
        self._by_layer: dict[str, _Pile] = {}
        self._divisors: Mapping[str, Array] = {}
        for layer in layers:
            if layer.computes and layer.input is not None:
                piles = self._piles[name_of(layer.input)]
                self._by_layer[layer.key] = piles.setdefault(window_of(layer), _Pile(layer))
        piles_made = set(self._by_layer.values())
        total = sum(pile.wanted * pile.width for pile in piles_made) * _VALUE_BYTES
        for pile in piles_made:
            pile.wanted = int(pile.wanted * min(1, limit / total))

    @property
    def names(self) -> list[str]:
        return list(self._piles)

    def begin(self, batch: Batch) -> None:
        self._begun += 1
        self._mask = padding_mask(batch)

    def __call__(self, name: str, array: Array) -> None:
        random = np.random.default_rng([self._seed, self._begun, zlib.crc32(ascii(name).encode())])
        for window, pile in self._piles[name].items():
            count = math.ceil(pile.wanted * self._begun / self._batches) - pile.rows
            if count <= 0 or not array.size:
                continue
            if window is None:
                rows = without_padding(array, self._mask).reshape(-1, pile.width)
                if count < len(rows):
                    rows = rows[random.choice(len(rows), count, replace=False)]
            else:
                rows = sample_patches(array, window, count, random)
            rows = np.ascontiguousarray(rows, np.float32)
            if not np.isfinite(rows).all():
                rows = rows[np.isfinite(rows).all(1)]
            halves = ((rows.view(np.uint32) + 0x7FFF) >> 16).astype(np.uint16)
            write_scratch(pile.path, [halves.tobytes()])
            pile.rows += len(rows)

    def rows(self, layer: Layer, most: int | None = None) -> Array:
        """As [groups, rows, K], evenly thinned to `most`. The layer must have a `source`."""
        pile = self._by_layer[layer.key]
        halves = np.fromfile(pile.path, np.uint16).reshape(pile.rows, layer.groups, -1)
        halves = halves[:: math.ceil(pile.rows / (most or pile.rows))].transpose(1, 0, 2)
        rows = np.left_shift(halves, 16, dtype=np.uint32, order="C").view(np.float32)
        if (divisor := self._divisors.get(name_of(layer.input or layer.node))) is not None:
            rows *= layer.per_input(1 / divisor)[:, None]
        return rows

    def rescaled(self, divisors: Mapping[str, Array]) -> "Samples":
        """For a graph in which these tensors have had their channels divided."""
        view = copy.copy(self)
        view._divisors = divisors
        return view

    def source(self, layer: Layer) -> object:
        """Equal for layers that share their rows, and None for one that has none."""
        pile = self._by_layer.get(layer.key)
        return (pile, layer.input) if pile and pile.rows else None
