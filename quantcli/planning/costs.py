"""What kernels and conversions cost on a CPU, in float multiply-adds.

The figures are ratios taken from ONNX Runtime on AVX2, and `benchmarks/cost_table.py` measures
them again. They are constants so that the same inputs always give the same model.
"""

import math
from collections.abc import Mapping

import onnx_ir as ir

from quantcli.calibration.statistics import TensorStatistics
from quantcli.graph.edit import name_of, rank, scalar
from quantcli.graph.flow import integer_results, is_channels_last
from quantcli.graph.layers import Layer, layers_of
from quantcli.graph.operators import data_inputs
from quantcli.numerics.formats import Format

LANES = 16  # an integer convolution computes this many output channels at a time

# A product's cost in float and on integers. Only a dense layer keeps the processor busy.
_DENSE, _DEPTHWISE, _STEM, _RECURRENT = (1.0, 0.5), (2.0, 2.2), (2.2, 0.5), (2.5, 0.85)
# A stem reads an image. By its channels: what an integer kernel pays to fetch each tap of a pixel.
_STEM_TAP = {1: 145.0, 2: 145.0, 3: 65.0, 4: 65.0}
_SCATTER = 35.0  # each sum that a ConvTranspose in float adds into its output
_REQUANTIZE = 8.0  # an output value
_QUANTIZE_ROW, _FIND_RANGE = 4.0, 4.0  # a linear layer's input value
_ADD_BIAS = 4.0  # its output value
_SCALE_ROW_IN, _SCALE_ROW_OUT, _NODES_PER_TOKEN = 24.0, 24.0, 4  # more, for a range a token
_FLOAT_TRAFFIC = 4.0  # each value that a convolution in float reads or writes
_FETCH_A_BYTE = 3.5  # of a weight: with few rows, a linear layer waits for memory
_ELEMENT_FLOAT, _ELEMENT_INTEGER = 12.0, 8.0
_SLOW_ON_INTEGERS = {"Mul": 13.0, "Sigmoid": 15.0, "LeakyRelu": 15.0, "HardSwish": 18.0}
_POOL_CHANNELS_FIRST = 140.0
# Between float and integer feature maps, the layout changes as well as the type.
_CONVERT = 28.0
_EXTRA_NODE = 20_000.0


class Costs:
    def __init__(self, statistics: Mapping[str, TensorStatistics]) -> None:
        self._statistics = statistics

    def size(self, value: ir.Value | None) -> float:
        tensor = self._statistics.get(name_of(value)) if value is not None else None
        return tensor.size if tensor else 0.0

    def products(self, layer: Layer) -> float:
        if layer.kind == "conv":
            return self.size(integer_results(layer.node)[0]) * layer.fan_in
        if layer.kind in ("deconv", "lstm") and layer.input is not None:
            width = layer.input_channels if layer.convolves else _lstm_input_width(layer)
            return self.size(layer.input) / width * math.prod(layer.shape)
        return self.size(layer.input) * layer.outputs

    def layer(self, layer: Layer, format: Format) -> float:
        products = self.products(layer)
        in_float, on_integers = _product_costs(layer)
        runs = layer.kind == "linear" and products > 0
        streaming = math.prod(layer.shape) * _FETCH_A_BYTE if runs else 0
        if not format.ranges:
            scattered = products / layer.input_channels if layer.kind == "deconv" else 0
            moved = self.size(layer.input) + self.size(integer_results(layer.node)[0])
            traffic = moved * _FLOAT_TRAFFIC if layer.convolves else 0
            return max(products * in_float, 4 * streaming) + scattered * _SCATTER + traffic
        products_cost = max(products * on_integers, streaming)
        if layer.convolves:
            written = self.size(integer_results(layer.node)[0])
            fetching = products / (layer.outputs * layer.input_channels) * _tap_cost(layer)
            return (products_cost + written * _REQUANTIZE) * _idle_lanes(layer) + fetching
        per_value = _QUANTIZE_ROW + (0 if format.static else _FIND_RANGE)
        cost = products_cost + self.size(layer.input) * per_value + _EXTRA_NODE
        if format.per_token:
            rescaling = products / layer.fan_in * _SCALE_ROW_OUT + _NODES_PER_TOKEN * _EXTRA_NODE
            cost += self.size(layer.input) * _SCALE_ROW_IN + rescaling
        return cost

    def fusing_bias_pays(self, layer: Layer) -> bool:
        """A MatMul's bias is an Add of its own, and fusing it takes one more small node."""
        becomes_gemm = layer.has_bias_input or rank(layer.node.outputs[0]) == 2
        separate = layer.kind == "linear" and layer.bias_use is not None and not becomes_gemm
        return separate and self.products(layer) / layer.fan_in * _ADD_BIAS > _EXTRA_NODE

    def connector(self, node: ir.Node, integer: bool) -> float:
        size = max(map(self.size, (*data_inputs(node), *integer_results(node))))
        if not integer:
            return size * _ELEMENT_FLOAT
        if node.op_type in ("Add", "Mul") and any(scalar(v) is not None for v in node.inputs):
            return 0  # the kernel before it nearly always does its work
        if node.op_type == "MaxPool" and not is_channels_last(node):
            return size * _POOL_CHANNELS_FIRST
        return size * _SLOW_ON_INTEGERS.get(node.op_type, _ELEMENT_INTEGER)

    def conversion(self, value: ir.Value) -> float:
        return self.size(value) * _CONVERT + _EXTRA_NODE


def _product_costs(layer: Layer) -> tuple[float, float]:
    if layer.depthwise:
        return _DEPTHWISE
    if _tap_cost(layer):
        return _STEM
    return _RECURRENT if layer.kind == "lstm" else _DENSE


def _tap_cost(layer: Layer) -> float:
    is_dense = layer.kind == "conv" and layer.groups == 1
    return _STEM_TAP.get(layer.input_channels, 0) if is_dense else 0


def _idle_lanes(layer: Layer) -> float:
    """How many output channels are paid for, for each one that is wanted."""
    outputs = layer.outputs if layer.depthwise else layer.outputs // layer.groups
    if layer.kind == "deconv":
        outputs *= math.prod(layer.node.attributes.get_ints("strides", ()))
    return math.ceil(outputs / LANES) * LANES / outputs


def _lstm_input_width(layer: Layer) -> int:
    return next(layers_of(layer.node)).shape[-1]
