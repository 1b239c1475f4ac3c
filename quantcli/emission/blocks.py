"""Weights in blocks: MatMulNBits for a linear layer, and lookups in the same bytes for a table."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from quantcli.algorithms.rounder import Rounded
from quantcli.arrays import Array
from quantcli.emission.products import replace_product
from quantcli.graph.edit import Editor, name_of
from quantcli.graph.layers import Layer
from quantcli.graph.operators import CONTRIB
from quantcli.graph.prepare.opset import opset_of
from quantcli.graph.storage import FileTensor, row_chunks, spill
from quantcli.numerics.blocks import fits_half, pack_nibbles
from quantcli.planning.plan import Choice

_FLOAT = ir.DataType.FLOAT
_ALLOW_ZERO_OPSET = 14
_INT8_COMPUTE = 4  # MatMulNBits quantizes each block of its input as it runs


@dataclass(frozen=True)
class _Packed:
    data: ir.Value  # [N, blocks, bytes]
    scales: ir.Value  # [N, blocks], in float16 where that loses nothing
    zeros: ir.Value | None  # nibbles or floats; None: the middle of the range


def scales_in_float(editor: Editor, reader: ir.Node, name: str, scales: Array) -> ir.Value:
    """Stored in float16 where that loses nothing. The runtime folds the Cast as it loads."""
    if not fits_half(scales):
        return editor.constant(name, scales)
    stored = editor.constant(name, scales.astype(np.float16))
    return editor.before(reader, "Cast", [stored], f"{name}_fp32", to=_FLOAT)


class BlockWriter:
    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._packed: dict[Rounded, _Packed] = {}

    def write(self, layer: Layer, choice: Choice, rounded: Rounded) -> None:
        if rounded not in self._packed:
            self._packed[rounded] = self._pack(name_of(layer.weight), choice, rounded)
        write = self._write_table if layer.kind == "table" else self._write_product
        write(layer, choice, self._packed[rounded])

    def _pack(self, name: str, choice: Choice, rounded: Rounded) -> _Packed:
        editor = self._editor
        bits = choice.format.bits
        grid = rounded.grid
        scale = grid.scale[0].T
        zero = grid.zero[0].T
        shape = (*scale.shape, choice.block * bits // 8)
        missing = -rounded.rows.shape.numpy()[1] % choice.block
        if bits == 8 and not missing and isinstance(rounded.rows, FileTensor):
            data = rounded.rows.view(shape)
        else:
            rows = (np.pad(chunk, ((0, 0), (0, missing))) for chunk in row_chunks(rounded.rows))
            buffers = ((pack_nibbles(chunk) if bits == 4 else chunk).data for chunk in rows)
            data = spill(buffers, ir.DataType.UINT8, shape)
        zeros: Array | None = None
        if kind := choice.format.zero_points:
            zeros = pack_nibbles(zero.astype(np.uint8)) if kind == "integer" else zero
        scale = scale.astype(np.float16) if fits_half(scale) else scale
        return _Packed(
            editor.constant(f"{name}_{choice.format.name}", data),
            editor.constant(f"{name}_scales", scale),
            None if zeros is None else editor.constant(f"{name}_zeros", zeros),
        )

    def _write_product(self, layer: Layer, choice: Choice, packed: _Packed) -> None:
        editor = self._editor
        node = layer.node
        data = packed.data
        scales = packed.scales
        if scales.dtype != _FLOAT:
            scales = editor.before(node, "Cast", [scales], f"{name_of(scales)}_fp32", to=_FLOAT)
            # A session without optimizations leaves the Cast, and the kernel then gives zeros
            # unless its weights are no constant either. Any other session removes both nodes.
            data = editor.before(node, "Identity", [data], f"{name_of(data)}_read")
        zeros = packed.zeros
        if zeros is None and choice.format.bits == 4:
            # Given no zero points, Arm's kernel takes one scale for a whole row of the input, and
            # an outlier then costs 6 dB. These are made as the model loads, and take no space.
            step = editor.steps(node, f"{name_of(data)}_zeros")
            blocks = -(-layer.fan_in // choice.block)
            middle = ir.tensor(np.array([0x88], np.uint8))
            zeros = step(
                "ConstantOfShape", np.array([layer.outputs, -(-blocks // 2)]), value=middle
            )
        product = editor.make(
            f"{CONTRIB}.MatMulNBits",
            [node.inputs[0], data, scales, *filter(None, [zeros])],
            f"{name_of(node.outputs[0])}_blocks",
            K=layer.fan_in,
            N=layer.outputs,
            bits=choice.format.bits,
            block_size=choice.block,
            accuracy_level=_INT8_COMPUTE if choice.rounds_input else 0,
        )
        replace_product(editor, node, [product])

    def _write_table(self, layer: Layer, choice: Choice, packed: _Packed) -> None:
        editor = self._editor
        node = layer.node
        name = name_of(layer.weight)
        blocks = -(-layer.fan_in // choice.block)
        chain = []

        def step(op: str, *inputs: ir.Value | Array | None, **attributes: object) -> ir.Value:
            values = [
                editor.constant(f"{name}_setting", v) if isinstance(v, np.ndarray) else v
                for v in inputs
            ]
            chain.append(editor.make(op, values, f"{name}_rows", 1, **attributes))
            return chain[-1].outputs[0]

        def nibbles(rows: ir.Value) -> ir.Value:
            halves = np.stack(np.divmod(np.arange(256), 16)[::-1], 1).astype(np.uint8)
            return step(
                "Cast", step("Gather", halves, step("Cast", rows, to=ir.DataType.INT32)), to=_FLOAT
            )

        def first(rows: ir.Value, width: int, count: int) -> ir.Value:
            flat = step("Reshape", rows, np.array([-1, width]))
            return step("Slice", flat, np.array([0]), np.array([count]), np.array([1]))

        ids = node.inputs[1]
        bits = choice.format.bits
        rows = step("Gather", packed.data, ids)
        rows = nibbles(rows) if bits == 4 else step("Cast", rows, to=_FLOAT)
        rows = step("Reshape", rows, np.array([-1, blocks, choice.block]))
        zeros: ir.Value | Array = np.array(1 << (bits - 1), np.float32)
        if packed.zeros is not None:
            zeros = step("Gather", packed.zeros, ids)
            if choice.format.zero_points == "integer":
                zeros = first(nibbles(zeros), blocks + blocks % 2, blocks)
            zeros = step("Reshape", zeros, np.array([-1, blocks, 1]))
        scales = step("Cast", step("Gather", packed.scales, ids), to=_FLOAT)
        rows = step(
            "Mul", step("Sub", rows, zeros), step("Reshape", scales, np.array([-1, blocks, 1]))
        )
        shape = step("Concat", step("Shape", ids), np.array([layer.fan_in]), axis=0)
        empty_ids = {"allowzero": 1} if opset_of(editor.model) >= _ALLOW_ZERO_OPSET else {}
        step("Reshape", first(rows, blocks * choice.block, layer.fan_in), shape, **empty_ids)
        replace_product(editor, node, chain)
