"""Move tensors between the padded layout and the packed one, which has the kept tokens alone.

    [batch, length, ...]  <->  [kept, 1, ...]        [batch * length, ...]  <->  [kept, ...]

The rank stays, so operators keep their axes. Unpacking fills a sample's padded positions with
copies of its first kept token.
"""

from collections.abc import Collection
from typing import Literal, TypeAlias

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.emission.packing.positions import End
from quantcli.emission.packing.probes import Sizes, TokenInputs
from quantcli.emission.reductions import reduced
from quantcli.graph.edit import Editor, Step, producer

Size: TypeAlias = int | Literal["batch", "length", "rows"]  # rows = batch x length

_FLAT = np.array([-1])


class Rows:
    """The indices that one run's mask gives. They are computed first in the graph."""

    def __init__(
        self, editor: Editor, inputs: TokenInputs, picked: Collection[End], *, skips: bool
    ) -> None:
        """Without `skips`, every position gets a packed row, and only keys are copied."""
        self._model = editor.model
        self._step = step = editor.steps(editor.model.graph[0], "packing")
        self._pieces: dict[int, ir.Value] = {}
        self._shapes: dict[tuple[Size, ...], ir.Value] = {}
        self._by_position: dict[ir.Value, ir.Value] = {}
        self._sizes = step("Shape", inputs.ids)
        self._length = step("Gather", self._sizes, np.array([1]))
        self.kept = self._kept(inputs, picked)  # [batch, length]
        # For each packed row, its place in the padded layout. For each place, its packed row.
        if skips:
            flat = step("Reshape", step("Cast", self.kept, to=ir.DataType.INT64), _FLAT)
            places = step("NonZero", flat)
            numbers = step("Sub", step("CumSum", flat, np.array(0)), np.array(1))
        else:
            count = step("ReduceProd", self._sizes, keepdims=0)
            places = numbers = step("Range", np.array(0), count, np.array(1))
        self._places = step("Reshape", places, np.array([-1, 1]))
        own = step("Reshape", numbers, self._sizes)
        start = step("ArgMax", step("Cast", self.kept, to=ir.DataType.INT32), axis=1)
        self._copies = step("Where", self.kept, own, step("GatherElements", own, start, axis=1))
        self._rows = self._copies if skips else own

    def pack(self, step: Step, padded: ir.Value, tail: Sizes, is_flat: bool) -> ir.Value:
        if is_flat:
            return step("Gather", padded, step("Reshape", self._places, _FLAT))
        return step("Gather", step("Reshape", padded, _rows_of(tail)), self._places)

    def unpack(self, step: Step, packed: ir.Value, tail: Sizes, is_flat: bool) -> ir.Value:
        if is_flat:
            return step("Gather", packed, step("Reshape", self._rows, _FLAT))
        return step("Gather", step("Reshape", unshaped(packed), _rows_of(tail)), self._rows)

    def split_heads(
        self, step: Step, packed: ir.Value, heads: int, width: int, *, copies: bool
    ) -> ir.Value:
        """As [length, batch, heads, width], which a product can read with no Transpose.

        With `copies`, a padded position gets a kept token's row even if it has one of its own.
        """
        rows = self._copies if copies else self._rows
        if rows not in self._by_position:
            self._by_position[rows] = self._step("Transpose", rows, perm=[1, 0])
        by_head = step("Reshape", unshaped(packed), _rows_of((heads, width)))
        return step("Gather", by_head, self._by_position[rows])

    def join_heads(self, step: Step, context: ir.Value, heads: int, width: int) -> ir.Value:
        """From [batch, heads, length, width]. One Gather both transposes it and packs it."""
        if heads not in self._pieces:
            index = self._step
            sample = index("Div", self._places, self._length)
            position = index("Sub", self._places, index("Mul", sample, self._length))
            head = index("Add", index("Mul", sample, np.array(heads)), np.arange(heads))
            self._pieces[heads] = index("Add", index("Mul", head, self._length), position)
        return step("Gather", step("Reshape", context, _rows_of((width,))), self._pieces[heads])

    def shape(self, sizes: tuple[Size, ...]) -> ir.Value:
        if sizes not in self._shapes:
            parts = [self._size(size) for size in sizes]
            self._shapes[sizes] = self._step("Concat", *parts, axis=0)
        return self._shapes[sizes]

    def _size(self, size: Size) -> ir.Value | Array:
        if size == "batch":
            return self._step("Gather", self._sizes, np.array([0]))
        if size == "rows":
            return self._step("ReduceProd", self._sizes)
        return self._length if size == "length" else np.array([size])

    def _kept(self, inputs: TokenInputs, picked: Collection[End]) -> ir.Value:
        """The real tokens, and every token of a sample whose result depends on its padding.

        That is one with no real token, or with padding at a position that the model picks.
        """
        step = self._step
        mask = step("Expand", step("Cast", inputs.mask, to=ir.DataType.FLOAT), self._sizes)
        real = step("Not", step("Equal", mask, np.float32(inputs.padding)))
        count = reduced(self._model, step, "ReduceMax", step("Cast", real, to=ir.DataType.INT32), 1)
        has_real = step("Cast", count, to=ir.DataType.BOOL)
        for end in sorted(picked):
            place = np.array([0 if end == "first" else -1])
            has_real = step("And", has_real, step("Gather", real, place, axis=1))
        return step("Or", real, step("Not", has_real))


def unshaped(value: ir.Value) -> ir.Value:
    """Its values in the same order, from before any Reshape. On short inputs each node counts."""
    while (reshape := producer(value, "Reshape")) and reshape.inputs[0] is not None:
        value = reshape.inputs[0]
    return value


def _rows_of(tail: Sizes) -> Array:
    return np.array([-1, *tail])
