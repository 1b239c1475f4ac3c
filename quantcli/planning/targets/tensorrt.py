"""TensorRT's explicit quantization: symmetric scales on the inputs of layers and residual sums."""

from collections import Counter
from collections.abc import Sequence

import onnx_ir as ir

from quantcli.graph.edit import constant
from quantcli.graph.layers import Layer
from quantcli.graph.operators import CONTRIB, Trait, has, op_name
from quantcli.numerics.affine import symmetric
from quantcli.numerics.formats import FP8, FP16, INT4, INT4_SIGNED, INT8_BLOCK, INT8_WEIGHTS, Format
from quantcli.planning.target import Target
from quantcli.planning.wiring import wire_inputs
from quantcli.report_types import RuntimeInfo
from quantcli.runtimes.target_runtime import Shapes, VendorRuntime
from quantcli.runtimes.tensorrt import build_engine

_BLOCKS = (64, 128)
_FP8_LANES = 16


class _Runtime(VendorRuntime):
    """Building an engine takes no GPU, and shows whether the model can be deployed."""

    title = "TensorRT"
    module = "tensorrt_rtx_bindings"
    extra = "tensorrt"
    never_timed = "quantcli runs no TensorRT engine"

    def describe(self, models: Sequence[ir.Model], shapes: Shapes, label: object) -> RuntimeInfo:
        info = super().describe(models, shapes, label)
        if self.is_at_hand:
            for model in models:
                info["engine"] = build_engine(model, label, shapes)
        return info


def _fallback(layer: Layer, format: Format) -> tuple[Format, str] | None:
    if format.is_float:
        return None
    if layer.node.op_type in ("GRU", "LSTM", "RNN"):
        return FP16, "TensorRT builds no DQ on a recurrent layer's weights: stored in 16 bits"
    aligned = layer.groups == 1 and not (
        layer.input_channels % _FP8_LANES or layer.outputs % _FP8_LANES
    )
    if format is FP8 and layer.convolves and not (layer.computes and aligned):
        return FP16, "FP8 convolutions need no groups, and channels in 16s: stored in 16 bits"
    if format is INT4_SIGNED and (layer.kind != "linear" or layer.fan_in % _BLOCKS[0]):
        return INT8_WEIGHTS, "int4 is for linear layers of whole blocks: stored in 8 bits"
    return None


def _objections(model: ir.Model) -> list[str]:
    found = Counter[str]()
    for node in model.graph.all_nodes():
        zero = constant(node.inputs[2]) if has(node, Trait.QDQ) and node.inputs[2:] else None
        first = node.inputs[0] if node.inputs else None
        if node.domain and op_name(node) != f"{CONTRIB}.Gelu":  # which gets spelled out
            found[op_name(node)] += 1
        elif zero is not None and zero.any():
            found[f"{node.op_type} with a zero point"] += 1
        elif node.op_type == "MatMul" and first and first.dtype and first.dtype.is_integer():
            found["MatMul of integers"] += 1
    if not found:
        return []
    listing = ", ".join(f"{count} {what}" for what, count in found.most_common())
    return [f"TensorRT cannot build what the source model has: {listing}."]


TARGET = Target(
    runtime=_Runtime,
    wire=wire_inputs,
    affine=lambda span, inside: symmetric(span),
    substitutes={INT4: INT4_SIGNED, INT8_BLOCK: INT8_WEIGHTS},
    fallback=_fallback,
    blocks=_BLOCKS,
    transposes_integers=False,
    objections=_objections,
)
