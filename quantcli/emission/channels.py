"""Weights with a scale for each output channel: behind a DQ, on a dynamic kernel, or only stored."""

import numpy as np
import onnx_ir as ir

from quantcli.emission.products import replace_product
from quantcli.graph.edit import Editor, name_of
from quantcli.graph.layers import Layer
from quantcli.planning.plan import Choice
from quantcli.rounding.rounded import Rounded

_FLOAT = ir.DataType.FLOAT


class ChannelWriter:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._stored: dict[Rounded, ir.Value] = {}
        self._dynamic: dict[tuple[ir.Value | None, ir.Graph | None], ir.Node] = {}

    def write_dequantized(self, layer: Layer, choice: Choice, rounded: Rounded) -> None:
        axis = 1 - layer.axis if layer.transposed else layer.axis
        name, scale = name_of(layer.weight), self._scale(layer, choice, rounded)
        zero = self._editor.constant(f"{name}_zero", np.zeros(list(scale.shape or ()), np.int8))
        inputs = [self._integers(layer, rounded, layer.transposed), scale, zero]
        per_axis = {"axis": axis} if choice.per_channel else {}
        weight = self._editor.before(
            layer.node, "DequantizeLinear", inputs, f"{name}_dequantized", **per_axis
        )
        layer.node.replace_input_with(layer.slot, weight)

    def write_stored(self, layer: Layer, choice: Choice, rounded: Rounded) -> None:
        """The runtime folds Cast and Mul as it loads, so the layer runs at float speed."""
        editor, node, name = self._editor, layer.node, name_of(layer.weight)
        shape = [1] * len(layer.shape)
        shape[1 - layer.axis if layer.transposed else layer.axis] = -1
        scale = editor.constant(f"{name}_scale", rounded.grid.scale.reshape(shape))
        integers = self._integers(layer, rounded, layer.transposed)
        if layer.kind != "table":
            wide = editor.before(node, "Cast", [integers], f"{name}_whole", to=_FLOAT)
            node.replace_input_with(
                layer.slot, editor.before(node, "Mul", [wide, scale], f"{name}_restored")
            )
            return
        # Only the rows that are looked up get widened, so the table stays small in memory too.
        node.replace_input_with(0, integers)
        scales = editor.make("Gather", [scale, node.inputs[1]], f"{name}_row_scales")
        wide_rows = editor.make("Cast", node.outputs, f"{name}_rows", to=_FLOAT)
        rows = editor.make("Mul", [wide_rows.outputs[0], scales.outputs[0]], f"{name}_restored")
        editor.follow(node.outputs[0], [scales, wide_rows, rows], "int8")

    def write_dynamic(self, layer: Layer, choice: Choice, rounded: Rounded) -> None:
        """The runtime fuses these nodes into one kernel."""
        editor, node, name = self._editor, layer.node, name_of(layer.node.outputs[0])
        key = node.inputs[0], node.graph
        if key not in self._dynamic:
            self._dynamic[key] = editor.make(
                "DynamicQuantizeLinear", node.inputs[:1], f"{name}_input", 3
            )
            node.prepend(self._dynamic[key])
        values, input_scale, zero = self._dynamic[key].outputs
        scale = self._scale(layer, choice, rounded)
        weight_zero = editor.constant(f"{name_of(layer.weight)}_zero", np.int8(0))
        inputs = [values, self._integers(layer, rounded, layer.axis == 0), zero, weight_zero]
        product = editor.make("MatMulInteger", inputs, f"{name}_int32")
        scales = editor.make("Mul", [input_scale, scale], f"{name}_scales")
        wide = editor.make("Cast", product.outputs, f"{name}_whole", to=_FLOAT)
        result = editor.make("Mul", [wide.outputs[0], scales.outputs[0]], f"{name}_scaled")
        replace_product(editor, node, [product, scales, wide, result])

    def _scale(self, layer: Layer, choice: Choice, rounded: Rounded) -> ir.Value:
        scale = rounded.grid.scale.ravel()
        return self._editor.constant(
            f"{name_of(layer.weight)}_scale", scale if choice.per_channel else scale[0]
        )

    def _integers(self, layer: Layer, rounded: Rounded, transposed: bool) -> ir.Value:
        """Stored once, in the source weight's layout."""
        name = f"{name_of(layer.weight)}_int8"
        if rounded not in self._stored:
            as_rows = layer.axis == 0 and len(layer.shape) == 2
            content = rounded.rows if as_rows else layer.from_matrix(rounded.integers())
            self._stored[rounded] = self._editor.constant(name, content)
        if not transposed:
            return self._stored[rounded]
        return self._editor.before(
            layer.node, "Transpose", [self._stored[rounded]], f"{name}_T", perm=[1, 0]
        )
