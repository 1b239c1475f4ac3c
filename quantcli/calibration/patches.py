"""The patches of its input that a convolution multiplies by its weight."""

import math
from dataclasses import dataclass

import numpy as np

from quantcli.arrays import Array
from quantcli.graph.layers import Layer


@dataclass(frozen=True)
class Window:
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: tuple[int, ...]
    auto_pad: str
    groups: int

    def starts(self, axis: int, size: int) -> Array:
        """Where each patch starts along a spatial axis; below 0 in the padding."""
        stride, extent = self.strides[axis], self.dilations[axis] * (self.kernel[axis] - 1) + 1
        before, after = self.pads[axis], self.pads[axis + len(self.kernel)]
        if self.auto_pad.startswith("SAME"):
            total = max(0, (math.ceil(size / stride) - 1) * stride + extent - size)
            before = total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        return np.arange(-before, size + after - extent + 1, stride)


def window_of(layer: Layer) -> Window | None:
    if layer.kind != "conv":
        return None
    kernel, attributes = layer.shape[2:], layer.node.attributes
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
