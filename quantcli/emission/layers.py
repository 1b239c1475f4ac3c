"""Rewrite one layer for its precision."""

from collections.abc import Mapping

import numpy as np

from quantcli.algorithms.rounder import Rounded, RoundedLayer
from quantcli.arrays import Array
from quantcli.emission.blocks import BlockWriter
from quantcli.emission.channels import ChannelWriter
from quantcli.emission.dequantized import write_fp8, write_signed_blocks
from quantcli.emission.experts import ExpertWriter
from quantcli.emission.halves import HalfWriter
from quantcli.emission.recurrent import write_lstm
from quantcli.graph.edit import Editor
from quantcli.graph.layers import Layer
from quantcli.numerics.formats import FP8, FP16, INT4_SIGNED
from quantcli.planning.plan import Choice, Plan
from quantcli.planning.target import Target

_TOKEN_BIAS = 0.01  # of the smallest product
_LARGEST_BIAS = 2**30  # half of int32; the products need the rest


class LayerWriter:
    def __init__(
        self, editor: Editor, plan: Plan, rounded: Mapping[str, RoundedLayer], target: Target
    ) -> None:
        self._editor = editor
        self._plan = plan
        self._rounded = rounded
        self._target = target
        self._channels = ChannelWriter(editor, target)
        self._blocks = BlockWriter(editor)
        self._experts = ExpertWriter(editor)
        self._halves = HalfWriter(editor)

    def write(self, source: Layer, layer: Layer) -> None:
        """`layer` is the copy of `source` in the model that is being written."""
        choice = self._plan.layers[source.key]
        if choice.format is FP16:
            self._halves.write(layer)
        if choice.format is FP8:
            write_fp8(self._editor, layer, choice)
        if not choice.format.integer:
            return
        join = self._plan.join_read_by(source)
        affine = join.affine if join else self._plan.input_affine(source)
        rounding = self._rounded[source.key]
        rounded = rounding.weight
        bias = rounding.bias
        if affine and bias is not None and self._needs_integer_bias(layer):
            rounded = self._write_integer_bias(layer, choice, rounded, bias, affine.scale)
        elif affine and self._needs_token_bias(layer, bias):
            step = rounded.grid.scale.ravel() * affine.scale
            layer.set_bias(self._editor, step * _TOKEN_BIAS, "bias")
        elif bias is not None and rounding.bias_is_corrected:
            layer.set_bias(self._editor, bias, "corrected")
        if layer.kind == "experts" and choice.format.blocked:
            self._experts.write(layer, choice, rounded)
        elif choice.format is INT4_SIGNED:
            write_signed_blocks(self._editor, layer, choice, rounded)
        elif choice.format.blocked:
            self._blocks.write(layer, choice, rounded)
        elif layer.kind == "lstm" and choice.format.ranges:
            write_lstm(self._editor, layer, rounded)
        elif choice.format.per_token:
            self._channels.write_per_token(layer, choice, rounded)
        elif choice.format.ranges == "dynamic":
            self._channels.write_dynamic(layer, choice, rounded)
        elif affine or not self._target.folds_constants:
            self._channels.write_dequantized(layer, choice, rounded)
        else:
            self._channels.write_stored(layer, choice, rounded)

    def _needs_token_bias(self, layer: Layer, bias: Array | None) -> bool:
        has_none = bias is None or not bias.any()
        return self._target.always_bias and layer.kind == "conv" and has_none

    def _needs_integer_bias(self, layer: Layer) -> bool:
        fused = layer.name in self._plan.patterns.fused_biases
        return not fused and self._target.integer_bias(self._editor.model, layer)

    def _write_integer_bias(
        self, layer: Layer, choice: Choice, rounded: Rounded, bias: Array, input_scale: float
    ) -> Rounded:
        """Kernels take the bias to be on the scale of input x weight, whatever its DQ says."""
        least = np.abs(bias, dtype=np.float64) / (input_scale * _LARGEST_BIAS)
        least = np.maximum(least, float(np.finfo(np.float32).tiny) * 2 / input_scale)
        rounded = rounded.widened(least if choice.per_channel else np.full_like(least, least.max()))
        scale = rounded.grid.scale.ravel() * np.float32(input_scale)
        editor = self._editor
        (node, index) = layer.bias_use or (layer.node, 2)
        name = f"{layer.name}_bias"
        integers = editor.constant(
            f"{name}_int32", np.rint(bias / scale.astype(np.float64)).astype(np.int32)
        )
        scales = editor.constant(f"{name}_scale", scale if choice.per_channel else scale[0])
        node.resize_inputs(max(index + 1, len(node.inputs)))
        node.replace_input_with(
            index, editor.before(node, "DequantizeLinear", [integers, scales], name, axis=0)
        )
        return rounded
