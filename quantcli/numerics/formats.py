"""Number formats. Each knows its bits, how it rounds a weight, and its next higher precision."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

import numpy as np

from quantcli.arrays import Array
from quantcli.config.quantization import Precision
from quantcli.numerics import blocks
from quantcli.numerics.grid import Grid, Limit, channel_grid, channel_steps


@dataclass(frozen=True)
class Scheme:
    """A format as one layer uses it."""

    format: "Format"
    limit: Limit = "full"
    per_channel: bool = True
    block: int = 32

    def fit(self, weight: Array, absmax: float, importance: Array | None = None) -> Grid:
        """`absmax` is that of the whole tensor, of which `weight` may be a piece."""
        return self.format.fit(weight, self, absmax, importance)


@dataclass(frozen=True, eq=False)
class Format:
    """The base class holds floats, which need no grid."""

    name: Precision
    bits: int  # of a stored weight
    description: str
    higher: "Format | None" = None
    # The range of a quantized input comes from calibration, or is found as the model runs.
    ranges: Literal["static", "dynamic"] | None = None
    input_bits: int = 8
    per_token: bool = False  # each row of the input has a range of its own
    scale_bits: float = 0  # a weight's share of its block's scale and zero point
    zero_points: Literal["integer", "float"] | None = None  # how they are stored, if it has any

    integer: ClassVar[bool] = False
    blocked: ClassVar[bool] = False
    tunable: ClassVar[bool] = False  # its integers may be chosen to suit the layer's inputs

    @property
    def static(self) -> bool:
        return self.ranges == "static"

    @property
    def input_steps(self) -> int:
        return 2**self.input_bits - 1

    @property
    def is_float(self) -> bool:
        """Whether its layer computes as the float model's does."""
        return self.name in ("float32", "fp16")

    def higher_precisions(self) -> Iterator["Format"]:
        if self.higher:
            yield self.higher
            yield from self.higher.higher_precisions()

    def fit(self, weight: Array, scheme: Scheme, absmax: float, importance: Array | None) -> Grid:
        raise TypeError(f"{self.name} has no grid to fit")

    def nearest(self, weight: Array, scheme: Scheme, absmax: float) -> tuple[Array, Grid]:
        """Round to nearest (RTN): the integers, and their grid."""
        grid = self.fit(weight, scheme, absmax, None)
        return grid.nearest(weight), grid


class ChannelFormat(Format):
    """Symmetric int8, with an absmax scale for each output channel or for the whole tensor."""

    integer = tunable = True

    def fit(self, weight: Array, scheme: Scheme, absmax: float, importance: Array | None) -> Grid:
        groups, inputs, outputs = weight.shape
        if scheme.per_channel:
            return channel_grid(channel_steps(weight, scheme.limit), inputs, scheme.limit)
        limit: Limit = "full" if scheme.limit == "full" else "reduce_range"
        step = channel_steps(np.full((1, 1, 1), absmax, np.float32), limit)
        return channel_grid(np.tile(step, (groups, 1, outputs)), inputs, limit)


class BlockFormat(Format):
    """A scale for each block of inputs. With no `zero_points`, a block is symmetric."""

    integer = blocked = tunable = True

    def fit(self, weight: Array, scheme: Scheme, absmax: float, importance: Array | None) -> Grid:
        if self.zero_points:
            return blocks.searched_grid(weight, scheme.block, importance)
        if self.bits == 4:
            return blocks.signed_grid(weight, scheme.block)
        grid = blocks.symmetric_grid(weight, scheme.block)
        return replace(grid, scale=blocks.as_half(grid.scale))


@dataclass(frozen=True, eq=False, kw_only=True)
class GgmlFormat(BlockFormat):
    """It holds the values that its definition gives, and no others."""

    definition: Callable[[Array], tuple[Array, Grid]]
    tunable = False

    def nearest(self, weight: Array, scheme: Scheme, absmax: float) -> tuple[Array, Grid]:
        return self.definition(weight)


_BLOCKS = "weights in blocks of {block}"
FLOAT32 = Format("float32", 32, "left in float")
FP16 = Format("fp16", 16, "stored in 16 bits, computed in float", FLOAT32)
INT8_WEIGHTS = ChannelFormat("int8-weights", 8, "stored in 8 bits, computed in float", FP16)
INT8_TOKEN = ChannelFormat(
    "int8-token",
    8,
    "integer kernel, with a range for each token found at run time",
    INT8_WEIGHTS,
    "dynamic",
    per_token=True,
)
INT8_DYNAMIC = ChannelFormat(
    "int8-dynamic", 8, "integer kernel, with ranges found at run time", INT8_TOKEN, "dynamic"
)
INT8 = ChannelFormat("int8", 8, "integer kernel, with calibrated ranges", INT8_DYNAMIC, "static")
INT8_BLOCK = BlockFormat("int8-block", 8, _BLOCKS, FLOAT32, scale_bits=0.5)
INT4 = BlockFormat("int4", 4, _BLOCKS, INT8_BLOCK, scale_bits=0.6, zero_points="integer")
# As a DequantizeLinear holds it, for runtimes that have no MatMulNBits.
INT4_SIGNED = BlockFormat("int4", 4, _BLOCKS, INT8_WEIGHTS, scale_bits=0.25)
FP8 = Format("fp8", 8, "8-bit float kernel, with calibrated ranges", FP16, "static")
UINT16 = Format("uint16", 16, "an embedding table, looked up in 16-bit integers", FLOAT32)
Q8_0 = GgmlFormat("q8_0", 8, _BLOCKS, FLOAT32, scale_bits=0.5, definition=blocks.q8_0)
Q4_0 = GgmlFormat("q4_0", 4, _BLOCKS, Q8_0, scale_bits=0.5, definition=blocks.q4_0)
Q4_1 = GgmlFormat(
    "q4_1", 4, _BLOCKS, Q8_0, scale_bits=1.5, zero_points="float", definition=blocks.q4_1
)

FORMATS: dict[str, Format] = {
    format.name: format
    for format in (
        FLOAT32,
        FP16,
        INT8_WEIGHTS,
        INT8_TOKEN,
        INT8_DYNAMIC,
        INT8,
        INT8_BLOCK,
        INT4,
        Q8_0,
        Q4_0,
        Q4_1,
        FP8,
        UINT16,
    )
}
