"""What a model's layers, other nodes and conversions cost at some prices."""

import math
from collections.abc import Mapping

import onnx_ir as ir

from quantcli.calibration.statistics import TensorStatistics
from quantcli.graph.edit import name_of, rank, scalar
from quantcli.graph.flow import integer_results, is_channels_last
from quantcli.graph.layers import Layer, layers_of
from quantcli.graph.operators import data_inputs
from quantcli.numerics.formats import Format
from quantcli.planning.prices import Prices

LANES = 16  # an integer convolution computes this many output channels at a time
_STEM_CHANNELS = 4  # at most: an image's
_THIN_STEM_CHANNELS = 2  # at most: too few to be padded to four
_NODES_FOR_TOKEN_SCALES = 4  # that emission/tokens.py adds to a layer
_FLOAT_BYTES = 4


class Costs:
    def __init__(self, statistics: Mapping[str, TensorStatistics], prices: Prices) -> None:
        self._statistics = statistics
        self._prices = prices

    def size(self, value: ir.Value | None) -> float:
        """Its values in an average batch, or 0 if calibration did not watch it."""
        tensor = self._statistics.get(name_of(value)) if value is not None else None
        return tensor.size if tensor else 0.0

    def products(self, layer: Layer) -> float:
        if layer.kind == "conv":
            return self._written(layer) * layer.fan_in
        if layer.kind in ("deconv", "lstm") and layer.input is not None:
            width = layer.input_channels if layer.convolves else _lstm_input_width(layer)
            return self.size(layer.input) / width * math.prod(layer.shape)
        return self.size(layer.input) * layer.outputs

    def layer(self, layer: Layer, format: Format) -> float:
        if not layer.convolves:
            return self._matrix_product(layer, format)
        if format.ranges:
            return self._integer_convolution(layer)
        return self._float_convolution(layer)

    def around(self, layer: Layer) -> float:
        """Normalizations, activations and attention pass over what linear layers read and write."""
        if layer.kind != "linear":
            return 0
        return (self.size(layer.input) + self._written(layer)) * self._prices.around_linear

    def fusing_bias_pays(self, layer: Layer) -> bool:
        """A MatMul's bias is an Add of its own, and fusing it takes one more small node."""
        becomes_gemm = layer.has_bias_input or rank(layer.node.outputs[0]) == 2
        separate = layer.kind == "linear" and layer.bias_use is not None and not becomes_gemm
        return separate and self._written(layer) * self._prices.add_bias > self._prices.node

    def connector(self, node: ir.Node, integer: bool) -> float:
        prices = self._prices
        size = max(map(self.size, (*data_inputs(node), *integer_results(node))))
        if not integer:
            return size * prices.element_float
        if node.op_type in ("Add", "Mul") and any(scalar(v) is not None for v in node.inputs):
            return 0  # the kernel before it nearly always does its work
        if node.op_type == "MaxPool" and not is_channels_last(node):
            return size * prices.pool_channels_first
        slower = {
            "Mul": prices.product_integer,
            "Sigmoid": prices.lookup_integer,
            "LeakyRelu": prices.lookup_integer,
            "HardSwish": prices.hard_swish_integer,
        }
        return size * slower.get(node.op_type, prices.element_integer)

    def conversion(self, value: ir.Value) -> float:
        return self.size(value) * self._prices.convert + self._prices.node

    def _written(self, layer: Layer) -> float:
        if layer.convolves:
            return self.size(integer_results(layer.node)[0])
        return self.products(layer) / layer.fan_in

    def _float_convolution(self, layer: Layer) -> float:
        prices = self._prices
        products = self.products(layer)
        cost = (self.size(layer.input) + self._written(layer)) * prices.float_traffic
        if layer.kind == "deconv":
            cost += products / layer.input_channels * prices.scatter
        if layer.depthwise:
            return cost + products * prices.depthwise_float
        if _is_stem(layer):
            return cost + products * prices.stem_float
        return cost + products

    def _integer_convolution(self, layer: Layer) -> float:
        prices = self._prices
        products = self.products(layer)
        a_product = prices.depthwise_integer if layer.depthwise else prices.conv_integer
        cost = products * a_product + self._written(layer) * prices.requantize
        cost *= _lanes_paid_for(layer)
        if _is_stem(layer):
            is_thin = layer.input_channels <= _THIN_STEM_CHANNELS
            taps = products / (layer.outputs * layer.input_channels)
            cost += taps * (prices.thin_stem_tap if is_thin else prices.stem_tap)
        elif not layer.depthwise:
            cost += products / layer.outputs * layer.groups * prices.gather_patch
        return cost

    def _matrix_product(self, layer: Layer, format: Format) -> float:
        prices = self._prices
        products = self.products(layer)
        if layer.kind == "lstm":
            in_float = products * prices.lstm_float
            on_integers = products * prices.lstm_integer
        else:
            runs = layer.kind == "linear" and products > 0
            fetching = math.prod(layer.shape) * prices.fetch_weight if runs else 0
            in_float = max(products, fetching * _FLOAT_BYTES)
            on_integers = max(products * prices.linear_integer, fetching)
        if not format.ranges:
            return in_float
        read = self.size(layer.input)
        cost = on_integers + read * prices.quantize_input + prices.node
        if not format.static:
            cost += read * prices.find_range
        if format.per_token:
            cost += read * prices.token_input + self._written(layer) * prices.token_output
            cost += _NODES_FOR_TOKEN_SCALES * prices.node
        return cost


def _is_stem(layer: Layer) -> bool:
    return layer.kind == "conv" and layer.groups == 1 and layer.input_channels <= _STEM_CHANNELS


def _lanes_paid_for(layer: Layer) -> float:
    """How many output channels are computed, for each one that is wanted."""
    outputs = layer.outputs if layer.depthwise else layer.outputs // layer.groups
    if layer.kind == "deconv":
        outputs *= math.prod(layer.node.attributes.get_ints("strides", ()))
    return math.ceil(outputs / LANES) * LANES / outputs


def _lstm_input_width(layer: Layer) -> int:
    return next(layers_of(layer.node)).shape[-1]
