"""Put a region's nodes on packed rows. They stay in place, and their results keep their names."""

import numpy as np
import onnx_ir as ir

from quantcli.emission.packing.heads import (
    PRODUCTS,
    Heads,
    joined_heads,
    masking_after,
    split_operands,
)
from quantcli.emission.packing.positions import RESHAPES
from quantcli.emission.packing.probes import TokenInputs
from quantcli.emission.packing.region import Region, RowShape
from quantcli.emission.packing.rows import Rows, unshaped
from quantcli.emission.packing.sizes import answer_shapes
from quantcli.emission.reductions import reduced
from quantcli.graph.edit import Editor, name_of, remove_unused
from quantcli.graph.operators import CONTRIB, op_name

# exp(-32) is lost in a float32 sum, even a million times over.
_NEGLIGIBLE_SCORE = np.float32(-32)


class Packer:
    def __init__(
        self, model: ir.Model, inputs: TokenInputs, region: Region, *, skips: bool
    ) -> None:
        """Without `skips`, padded rows are computed as before, and only attention changes."""
        self._inputs = inputs
        self._skips = skips
        self._model = model
        self._region = region
        self._editor = Editor(model)
        self._order = list(model.graph)
        self._packed: dict[ir.Value, RowShape] = {}
        for node in region.nodes:
            for value in node.outputs:
                if (shape := region.rows_of(value)) is not None:
                    self._packed[value] = shape
        self._entries: dict[ir.Value, ir.Value] = {}
        self._exits: dict[ir.Value, ir.Value] = {}
        self._bypassed: list[ir.Value] = []  # between a packed tensor and its heads
        self._biases: dict[tuple[ir.Value, ...], ir.Value] = {}

    def run(self) -> None:
        """The probes know no new tensor, so all that depends on them is found first."""
        region = self._region
        entries = [
            (node, index, value, shape, joined_heads(region, value))
            for node in self._order
            if node in region.nodes
            for index, value, shape in region.operands(node)
            if value not in self._packed and shape is not None
        ]
        splits = [
            (node, index, heads)
            for node in self._order
            if op_name(node) in PRODUCTS and node not in region.nodes
            for index, heads in enumerate(split_operands(region, node, self._packed))
            if heads is not None
        ]
        maskings = {
            node: masking
            for node, index, keys in splits
            if index == 1 and (masking := masking_after(region, node, keys))
            if self._skips or masking.hides_padding_from_all
        }
        if not (self._skips or maskings):
            return
        self._rows = Rows(self._editor, self._inputs, region.tracker.picked, skips=self._skips)
        for node, index, value, shape, joined in entries:
            node.replace_input_with(index, self._pack(node, value, shape, joined))
        for node in self._order:
            if node in region.nodes and op_name(node) in RESHAPES:
                self._reshape_packed(node)
        for node, index, heads in splits:
            self._read_heads(node, index, heads, copies=index == 1 and node in maskings)
        for masking in maskings.values():
            masking.add.replace_input_with(0, masking.scores)
            masking.add.replace_input_with(1, self._soft_bias(masking.add, masking.biases))
        for value in (*self._packed, *self._bypassed):
            answer_shapes(self._editor, region, self._rows, value)
        for node in self._order:
            if node not in region.nodes:
                self._leave(node)
        self._unpack_outputs()
        remove_unused(self._model)

    def _reshape_packed(self, node: ir.Node) -> None:
        node.op_type = "Reshape"
        node.attributes.clear()
        assert node.inputs[0] is not None
        node.replace_input_with(0, unshaped(node.inputs[0]))
        self._editor.set_input(node, 1, np.array(self._packed[node.outputs[0]].packed), "packed")

    def _pack(
        self, reader: ir.Node, value: ir.Value, shape: RowShape, heads: Heads | None
    ) -> ir.Value:
        if value not in self._entries:
            step = self._editor.steps(reader, f"{name_of(value)}_packed")
            if heads is None:
                self._entries[value] = self._rows.pack(step, value, shape.tail, shape.is_flat)
            else:
                joined = self._rows.join_heads(step, heads.source, heads.count, heads.width)
                self._entries[value] = step("Reshape", joined, np.array(shape.packed))
                self._bypassed += [node.outputs[0] for node in heads.movers]
        return self._entries[value]

    def _leave(self, node: ir.Node) -> None:
        for index, value in enumerate(node.inputs):
            if value is not None and value in self._packed:
                node.replace_input_with(index, self._unpack(node, value))

    def _unpack(self, reader: ir.Node, value: ir.Value) -> ir.Value:
        if value not in self._exits:
            step = self._editor.steps(reader, f"{name_of(value)}_padded")
            shape = self._packed[value]
            self._exits[value] = self._rows.unpack(step, value, shape.tail, shape.is_flat)
        return self._exits[value]

    def _unpack_outputs(self) -> None:
        graph = self._model.graph
        end = self._editor.make("Identity", [None], "end")
        graph.append(end)
        for index, value in enumerate(list(graph.outputs)):
            if value in self._packed:
                padded = self._unpack(end, value)
                graph.outputs[index] = padded
                padded.name = value.name
                value.name = self._editor.unique(f"{value.name}_packed")
                padded.type = value.type
                padded.shape = value.shape
                padded.doc_string = value.doc_string
        graph.remove(end)

    def _read_heads(self, product: ir.Node, index: int, heads: Heads, *, copies: bool) -> None:
        """FusedMatMul reads [length, batch, heads, width] as [batch, heads, length, width]."""
        step = self._editor.steps(product, f"{name_of(heads.source)}_heads")
        operand = self._rows.split_heads(
            step, heads.source, heads.count, heads.width, copies=copies
        )
        for scaling in heads.scalings:  # the runtime moves a constant one into the product
            operand = step(scaling.op_type, operand, scaling.inputs[1])
        self._bypassed += [node.outputs[0] for node in (*heads.movers, *heads.scalings)]
        self._model.opset_imports.setdefault(CONTRIB, 1)
        product.domain = CONTRIB
        product.op_type = "FusedMatMul"
        product.replace_input_with(index, operand)
        side = "AB"[index]
        flips = bool(product.attributes.get_int(f"trans{side}", 0)) != heads.transposed
        product.attributes.add(ir.AttrInt64(f"trans{side}", int(flips)))
        product.attributes.add(ir.AttrInt64(f"transBatch{side}", 1))

    def _soft_bias(self, reader: ir.Node, biases: tuple[ir.Value, ...]) -> ir.Value:
        """Give padded keys a tiny weight, since the lowest float's is a slow, denormal number.

        A padded key is now a copy of a kept one. With a bias well below every kept key's, it has
        a negligible share of that key's weight, whatever the scores are.
        """
        if biases not in self._biases:
            step = self._editor.steps(reader, "attention_bias")
            total = step("Sum", *biases) if len(biases) > 1 else biases[0]
            kept = step("Unsqueeze", self._rows.kept, np.array([1, 2]))
            visible = step("Where", kept, total, np.float32(0))
            lowest = reduced(self._model, step, "ReduceMin", visible, 3)
            self._biases[biases] = step(
                "Where", kept, total, step("Add", lowest, _NEGLIGIBLE_SCORE)
            )
        return self._biases[biases]
