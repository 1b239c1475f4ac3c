"""Weights in float16 behind a Cast, which the runtime folds as it loads."""

import onnx_ir as ir

from quantcli.graph.edit import Editor, name_of
from quantcli.graph.layers import Layer
from quantcli.graph.prepare.half import half_source
from quantcli.graph.storage import converted


class HalfWriter:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._widened: dict[ir.Value, ir.Value] = {}

    def write(self, layer: Layer) -> None:
        """For this layer alone: another that shares the weight may be excluded."""
        weight = self._stored(layer.weight, layer.tensor, ir.DataType.FLOAT16)
        if layer.transposed:
            weight = self._editor.transposed(layer.node, weight)
        layer.node.replace_input_with(layer.slot, weight)

    def restore_sources(self) -> None:
        """A 16-bit model's weights that nothing changed go back to their own size."""
        for graph in self._editor.model.graphs():
            for weight in list(graph.initializers.values()):
                half = half_source(weight)
                if half is not None and len(half.shape) > 1:
                    for node, index in list(weight.uses()):
                        node.replace_input_with(index, self._stored(weight, half, half.dtype))

    def _stored(self, weight: ir.Value, tensor: ir.TensorProtocol, dtype: ir.DataType) -> ir.Value:
        if weight not in self._widened:
            editor = self._editor
            name = name_of(weight)
            half = editor.constant(f"{name}_fp16", converted(tensor, dtype))
            assert weight.graph is not None
            self._widened[weight] = editor.before(
                weight.graph[0], "Cast", [half], f"{name}_fp32", to=ir.DataType.FLOAT
            )
        return self._widened[weight]
