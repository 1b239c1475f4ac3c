"""Weights with a scale for each output channel: behind a DQ, on a dynamic kernel, or stored."""

import numpy as np
import onnx_ir as ir

from quantcli.algorithms.rounder import Rounded
from quantcli.emission.products import integer_product, replace_product
from quantcli.emission.tokens import TokenRows, quantize_rows, token_product
from quantcli.graph.edit import Editor, name_of
from quantcli.graph.flow import lower_bound
from quantcli.graph.layers import Layer
from quantcli.numerics.rows import RowGrid
from quantcli.planning.plan import Choice
from quantcli.planning.target import Target

_FLOAT = ir.DataType.FLOAT


class ChannelWriter:
    def __init__(self, editor: Editor, target: Target) -> None:
        self._editor = editor
        self._target = target
        self._stored: dict[tuple[Rounded, ir.Graph | None], ir.Value] = {}
        self._dynamic: dict[tuple[ir.Value | None, ir.Graph | None], ir.Node] = {}
        self._tokens: dict[tuple[ir.Value | None, ir.Graph | None], TokenRows] = {}

    def write_dequantized(self, layer: Layer, choice: Choice, rounded: Rounded) -> None:
        editor = self._editor
        node = layer.node
        name = name_of(layer.weight)
        flips_first = layer.transposed and self._target.transposes_integers
        zeros = np.zeros(layer.outputs if choice.per_channel else (), np.int8)
        inputs = [
            self._integers(layer, rounded, flips_first),
            self._scale(layer, choice, rounded),
            editor.constant(f"{name}_zero", zeros, self._home(layer)),
        ]
        axis = 1 - layer.axis if flips_first else layer.axis
        per_axis = {"axis": axis} if choice.per_channel else {}
        weight = editor.before(node, "DequantizeLinear", inputs, f"{name}_dequantized", **per_axis)
        if layer.transposed and not flips_first:
            weight = editor.transposed(node, weight)
        node.replace_input_with(layer.slot, weight)

    def write_stored(self, layer: Layer, choice: Choice, rounded: Rounded) -> None:
        """The runtime folds Cast and Mul as it loads, so the layer runs at float speed."""
        editor = self._editor
        node = layer.node
        name = name_of(layer.weight)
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
        editor = self._editor
        node = layer.node
        name = name_of(layer.node.outputs[0])
        key = node.inputs[0], node.graph
        if key not in self._dynamic:
            self._dynamic[key] = editor.make(
                "DynamicQuantizeLinear", node.inputs[:1], f"{name}_input", 3
            )
            node.prepend(self._dynamic[key])
        weight = self._integers(layer, rounded, layer.axis == 0)
        scale = self._scale(layer, choice, rounded)
        chain = integer_product(editor, node, self._dynamic[key].outputs, weight, scale)
        replace_product(editor, node, chain)

    def write_per_token(self, layer: Layer, choice: Choice, rounded: Rounded) -> None:
        editor = self._editor
        node = layer.node
        key = node.inputs[0], node.graph
        if key not in self._tokens:
            self._tokens[key] = quantize_rows(editor, node, RowGrid(lower_bound(node.inputs[0])))
        weight = self._integers(layer, rounded, layer.axis == 0)
        scale = self._scale(layer, choice, rounded)
        replace_product(editor, node, token_product(editor, node, self._tokens[key], weight, scale))

    def _home(self, layer: Layer) -> ir.Graph | None:
        """Where its constants go; None is the main graph, where branches share them.

        ONNX Runtime fails to load a MatMul that it runs in float if its DQ reads an outer graph's.
        """
        return None if self._target.shares_constants else layer.node.graph

    def _scale(self, layer: Layer, choice: Choice, rounded: Rounded) -> ir.Value:
        scales = rounded.grid.scale.ravel()
        scale = scales if choice.per_channel else scales[0]
        return self._editor.constant(f"{name_of(layer.weight)}_scale", scale, self._home(layer))

    def _integers(self, layer: Layer, rounded: Rounded, transposed: bool) -> ir.Value:
        """Stored once, in the source weight's layout."""
        name = f"{name_of(layer.weight)}_int8"
        home = self._home(layer)
        if (rounded, home) not in self._stored:
            as_rows = layer.axis == 0 and len(layer.shape) == 2
            content = rounded.rows if as_rows else layer.from_matrix(rounded.integers())
            self._stored[rounded, home] = self._editor.constant(name, content, home)
        stored = self._stored[rounded, home]
        return self._editor.transposed(layer.node, stored) if transposed else stored
