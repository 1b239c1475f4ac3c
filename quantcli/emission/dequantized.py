"""Weights behind a standard DequantizeLinear that are not int8: FP8, and 4-bit blocks."""

import ml_dtypes
import numpy as np
import onnx_ir as ir

from quantcli.algorithms.rounder import Rounded
from quantcli.arrays import Array
from quantcli.graph.edit import Editor, name_of
from quantcli.graph.layers import Layer
from quantcli.graph.storage import spill
from quantcli.numerics.affine import FP8_MAX, to_fp8
from quantcli.numerics.blocks import pack_nibbles
from quantcli.planning.plan import Choice


def write_fp8(editor: Editor, layer: Layer, choice: Choice) -> None:
    weight, axis = _as_read(layer, layer.tensor.numpy())
    others = tuple(i for i in range(weight.ndim) if i != axis or not choice.per_channel)
    absmax = np.abs(weight).max(others, keepdims=True)
    scale = np.where(absmax > 1e-30, absmax, absmax.max() or 1) / np.float32(FP8_MAX)
    content = np.ascontiguousarray(to_fp8(weight / scale)).view(np.uint8)
    stored = spill([content.data], ir.DataType.FLOAT8E4M3FN, weight.shape)
    scale = scale.ravel() if choice.per_channel else scale.reshape(())
    zero = np.zeros(scale.shape, ml_dtypes.float8_e4m3fn)
    _dequantize(editor, layer, "fp8", [stored, scale, zero], axis=axis)


def write_signed_blocks(editor: Editor, layer: Layer, choice: Choice, rounded: Rounded) -> None:
    integers, axis = _as_read(layer, layer.from_matrix(rounded.integers()))
    scale = rounded.grid.scale[0] if axis else rounded.grid.scale[0].T
    nibbles = pack_nibbles(integers.ravel().view(np.uint8) & 15)
    stored = spill([nibbles.data], ir.DataType.INT4, integers.shape)
    _dequantize(editor, layer, "int4", [stored, scale], axis=1 - axis, block_size=choice.block)


def _as_read(layer: Layer, weight: Array) -> tuple[Array, int]:
    """The weight as its node reads it, past any Transpose, and the axis of its outputs."""
    return (weight.T, 1 - layer.axis) if layer.transposed else (weight, layer.axis)


def _dequantize(
    editor: Editor, layer: Layer, kind: str, parts: list[Array | ir.TensorProtocol], **settings: int
) -> None:
    name = name_of(layer.weight)
    inputs = [
        editor.constant(f"{name}_{suffix}", part, layer.node.graph)
        for suffix, part in zip((kind, "scale", "zero"), parts, strict=False)
    ]
    weight = editor.before(
        layer.node, "DequantizeLinear", inputs, f"{name}_dequantized", **settings
    )
    layer.node.replace_input_with(layer.slot, weight)
