"""What kernels and conversions cost on a CPU, in float multiply-adds.

The figures are ratios taken from ONNX Runtime on AVX2, where integers gain least. They are
constants so that the same inputs always give the same model.
"""

import math
from collections.abc import Mapping

import onnx_ir as ir

from quantcli.calibration.statistics import TensorStatistics
from quantcli.graph.edit import name_of, rank
from quantcli.graph.flow import integer_results
from quantcli.graph.layers import Layer, layers_of
from quantcli.graph.operators import data_inputs
from quantcli.numerics.formats import Format

_INTEGER_PRODUCT = 0.5
# A depthwise convolution is bound by memory, in float and in integers.
_DEPTHWISE_FLOAT, _DEPTHWISE_INTEGER = 3.0, 3.0
_REQUANTIZE = 8.0  # an output value
_QUANTIZE_ROW, _FIND_RANGE = 4.0, 4.0  # a linear layer's input value
_ADD_BIAS = 4.0  # its output value
_SCALE_ROW_IN, _SCALE_ROW_OUT, _NODES_PER_TOKEN = 12.0, 6.0, 4  # more, for a range a token
_ELEMENT_FLOAT, _ELEMENT_INTEGER = 12.0, 8.0
# Between float and integer feature maps, the layout changes as well as the type.
_CONVERT = 40.0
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
        if not format.ranges:
            return products * (_DEPTHWISE_FLOAT if layer.depthwise else 1)
        products_cost = products * (_DEPTHWISE_INTEGER if layer.depthwise else _INTEGER_PRODUCT)
        if layer.convolves:
            return products_cost + self.size(integer_results(layer.node)[0]) * _REQUANTIZE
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
        return size * (_ELEMENT_INTEGER if integer else _ELEMENT_FLOAT)

    def conversion(self, value: ir.Value) -> float:
        return self.size(value) * _CONVERT + _EXTRA_NODE


def _lstm_input_width(layer: Layer) -> int:
    return next(layers_of(layer.node)).shape[-1]
