"""Weights with a scale for each output channel: behind a DQ, on a dynamic kernel, or stored."""

import numpy as np
import onnx_ir as ir

from quantcli.emission.products import replace_product
from quantcli.graph.edit import Editor, name_of
from quantcli.graph.layers import Layer
from quantcli.planning.plan import Choice
from quantcli.rounding.rounded import Rounded

_FLOAT = ir.DataType.FLOAT


class ChannelWriter:
    """Unless it `shares_across_graphs`, a subgraph gets weights of its own.

    ONNX Runtime fails to load a float MatMul whose DQ reads weights from an outer graph.
    """

    def __init__(self, editor: Editor, shares_across_graphs: bool) -> None:
        self._editor, self._shares_across_graphs = editor, shares_across_graphs
        self._stored: dict[tuple[Rounded, ir.Graph | None], ir.Value] = {}
        self._dynamic: dict[tuple[ir.Value | None, ir.Graph | None], ir.Node] = {}

    def write_dequantized(self, layer: Layer, choice: Choice, rounded: Rounded) -> None:
        axis = 1 - layer.axis if layer.transposed else layer.axis
        name, scale = name_of(layer.weight), self._scale(layer, choice, rounded)
        zeros = np.zeros(layer.outputs if choice.per_channel else (), np.int8)
        zero = self._editor.constant(f"{name}_zero", zeros, self._home(layer))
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

    def _home(self, layer: Layer) -> ir.Graph | None:
        return None if self._shares_across_graphs else layer.node.graph

    def _scale(self, layer: Layer, choice: Choice, rounded: Rounded) -> ir.Value:
        scales = rounded.grid.scale.ravel()
        scale = scales if choice.per_channel else scales[0]
        return self._editor.constant(f"{name_of(layer.weight)}_scale", scale, self._home(layer))

    def _integers(self, layer: Layer, rounded: Rounded, transposed: bool) -> ir.Value:
        """Stored once, in the source weight's layout."""
        name, home = f"{name_of(layer.weight)}_int8", self._home(layer)
        if (rounded, home) not in self._stored:
            as_rows = layer.axis == 0 and len(layer.shape) == 2
            content = rounded.rows if as_rows else layer.from_matrix(rounded.integers())
            self._stored[rounded, home] = self._editor.constant(name, content, home)
        stored = self._stored[rounded, home]
        if not transposed:
            return stored
        return self._editor.before(layer.node, "Transpose", [stored], f"{name}_T", perm=[1, 0])
