"""Compute a float64 model's layers in float32, which is the type that gets quantized.

Only the layers and the nodes between them change. What comes before or after may need its
precision, as when it takes a large mean from a timestamp, or adds one back.
"""

import numpy as np
import onnx_ir as ir

from quantcli.graph.edit import Editor, inherit, is_constant, name_of, remove_unused
from quantcli.graph.layers import Layer, find_layers
from quantcli.graph.operators import Trait, has, operator_of
from quantcli.graph.storage import converted
from quantcli.graph.walk import flood

_DOUBLE = ir.DataType.DOUBLE
_FLOAT = ir.DataType.FLOAT
_LARGEST = float(np.finfo(np.float32).max)


def narrow_doubles(model: ir.Model) -> None:
    layers = [
        layer
        for layer in find_layers(model)
        if layer.tensor.dtype == _DOUBLE and layer.absmax <= _LARGEST
    ]
    if not layers:
        return
    weighted = {layer.node for layer in layers}
    before_a_layer = flood(weighted, ir.Node.predecessors, lambda _: True)
    biases = {layer.output.producer() for layer in layers}
    narrower = _Narrower(Editor(model))
    for layer in layers:
        narrower.narrow_weight(layer)
    for node in list(model.graph.all_nodes()):
        is_between = node in before_a_layer or node in biases
        if node in weighted or (is_between and narrower.can_follow(node)):
            narrower.narrow(node)
    remove_unused(model)


class _Narrower:
    """Each node gets Casts on both sides. The next one reads past them, and leaves them unused."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._floats: dict[ir.Value, ir.Value] = {}  # by the float64 tensor that each stands for

    def can_follow(self, node: ir.Node) -> bool:
        """Whether it is a plain operator, and its float64 inputs have float32 forms already."""
        operator = operator_of(node)
        if not (operator.integer or operator.keeps_channels) or has(node, Trait.CONTROL_FLOW):
            return False
        doubles = [value for value in node.inputs if value is not None and value.dtype == _DOUBLE]
        computed = [value for value in doubles if not is_constant(value)]
        constants = [value.const_value.numpy() for value in doubles if value.const_value]
        fits = all(np.abs(array).max(initial=0) <= _LARGEST for array in constants)
        is_typed = all(value is None or value.dtype for value in (*node.inputs, *node.outputs))
        return bool(computed) and fits and is_typed and all(v in self._floats for v in computed)

    def narrow_weight(self, layer: Layer) -> None:
        weight = self._constant(layer.weight)
        if layer.transposed:
            weight = self._editor.transposed(layer.node, weight)
        layer.node.replace_input_with(layer.slot, weight)

    def narrow(self, node: ir.Node) -> None:
        # A layer's first input and its results have its weight's type, inferred or not.
        is_layer = operator_of(node).layer is not None
        for index, value in enumerate(node.inputs):
            if value is None:
                continue
            if value.dtype == _DOUBLE or (is_layer and index == 0 and _is_untyped_data(value)):
                node.replace_input_with(index, self._as_float(node, value))
        for value in node.outputs:
            if value.name and value.dtype in (_DOUBLE, None):
                cast = self._editor.make("Cast", [value], f"{value.name}_float64", to=_DOUBLE)
                wide = self._editor.follow(value, [cast], "float32")
                wide.type = ir.TensorType(_DOUBLE)
                value.type = ir.TensorType(_FLOAT)
                self._floats[wide] = value

    def _as_float(self, reader: ir.Node, value: ir.Value) -> ir.Value:
        if is_constant(value):
            return self._constant(value)
        if value in self._floats:
            return self._floats[value]
        narrow = self._editor.before(reader, "Cast", [value], f"{value.name}_float32", to=_FLOAT)
        narrow.type = ir.TensorType(_FLOAT)
        narrow.shape = value.shape
        return narrow

    def _constant(self, value: ir.Value) -> ir.Value:
        if value not in self._floats:
            assert value.const_value is not None
            tensor = converted(value.const_value, _FLOAT)
            self._floats[value] = self._editor.constant(f"{name_of(value)}_float32", tensor)
            inherit(self._floats[value], value)
        return self._floats[value]


def _is_untyped_data(value: ir.Value) -> bool:
    return value.dtype is None and not is_constant(value)
