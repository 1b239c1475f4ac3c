"""OpenVINO: uint8, but symmetric int8 for a feature map that has both signs."""

from collections.abc import Sequence

import onnx_ir as ir

from quantcli.arrays import Batch
from quantcli.graph.edit import producer
from quantcli.graph.layers import Layer
from quantcli.numerics.affine import Affine, Range, asymmetric, symmetric
from quantcli.numerics.formats import FP16, Format
from quantcli.planning.target import Target
from quantcli.planning.wiring import wire_inputs
from quantcli.report_types import OperatorTime
from quantcli.runtimes.openvino import OpenVino
from quantcli.runtimes.target_runtime import VendorRuntime


class _Runtime(VendorRuntime):
    title = "OpenVINO"
    module = "openvino"
    extra = "openvino"

    def start(self, label: object) -> OpenVino:
        return OpenVino(label, self.threads)

    def operator_times(
        self, model: ir.Model, label: object, batches: Sequence[Batch]
    ) -> list[OperatorTime]:
        if not self.is_at_hand:
            return super().operator_times(model, label, batches)
        return self.start(label).operator_times(model, batches)


def _affine(span: Range, inside: Range) -> Affine:
    return asymmetric(span) if span[0] >= 0 else symmetric(span)


def _is_unsigned(value: ir.Value, is_feature_map: bool) -> bool:
    """A zero point costs a linear layer nothing. OpenVINO 2026.5 gets a Concat of int8 wrong."""
    return not is_feature_map or producer(value, "Concat") is not None


def _fallback(layer: Layer, format: Format) -> tuple[Format, str] | None:
    if format.integer and layer.node.op_type in ("Einsum", "GRU", "LSTM", "RNN"):
        return (
            FP16,
            f"OpenVINO loads no DQ on {layer.node.op_type} weights: stored in 16 bits",
        )
    return None


TARGET = Target(
    runtime=_Runtime,
    wire=wire_inputs,
    affine=_affine,
    fallback=_fallback,
    # Its kernels saturate without VNNI too, and how they pair inputs is not documented.
    limit=lambda layer: "full" if layer.depthwise else "reduce_range",
    transposes_integers=False,
    is_unsigned=_is_unsigned,
    # In OpenVINO 2026.5, with a dynamic shape, a convolution with two readers and no bias gives 0.
    always_bias=True,
)
