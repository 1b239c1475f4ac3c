"""What a runtime's kernels cost on each kind of CPU, as data.

The unit is one multiply-add of a dense layer in float, on the same CPU. Prices are constants and
no timings of the run, so that the same inputs always give the same model.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from statistics import fmean


@dataclass(frozen=True, kw_only=True)
class Prices:
    # A multiply-add. Only a dense layer keeps the processor busy.
    linear_integer: float
    conv_integer: float
    depthwise_float: float
    depthwise_integer: float
    stem_float: float  # a stem is a convolution that reads an image's few channels
    lstm_float: float
    lstm_integer: float

    # A convolution's other work.
    stem_tap: float  # on integers: fetching a pixel of 3 or 4 channels, for one tap
    thin_stem_tap: float  # of 1 or 2 channels
    gather_patch: float  # on integers: a value of each patch, which few output channels then share
    requantize: float  # on integers: a value written
    float_traffic: float  # in float: a value read or written
    scatter: float  # each sum that a ConvTranspose in float adds into its output

    # A linear layer's other work.
    quantize_input: float  # a value read
    find_range: float  # a value read, where the range is found at run time
    token_input: float  # a value read, where each token has a range
    token_output: float  # a value written, likewise
    add_bias: float  # a value written, unless the bias is fused
    fetch_weight: float  # a byte: with few rows, the layer waits for memory
    around_linear: float  # a value read or written: normalizations, activations and attention

    # A value of a node between convolutions.
    element_float: float
    element_integer: float
    product_integer: float  # Mul
    lookup_integer: float  # Sigmoid and LeakyRelu
    hard_swish_integer: float
    pool_channels_first: float  # an integer MaxPool that no convolution has transposed for
    convert: float  # between float and integer feature maps, whose layouts differ too

    node: float  # calling a kernel at all


@dataclass(frozen=True)
class CostTable:
    cpu: str  # the machine that it was measured on
    method: str
    has_vnni: bool
    prices: Prices


def mean_prices(tables: Sequence[CostTable]) -> Prices:
    columns = zip(*(astuple(table.prices) for table in tables), strict=True)
    return Prices(**dict(zip(Prices.__annotations__, map(fmean, columns), strict=True)))
