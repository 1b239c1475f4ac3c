"""OpenVINO: uint8 where a tensor is never negative, else symmetric int8."""

from quantcli.config.parts import PRECISIONS
from quantcli.graph.layers import Layer
from quantcli.numerics.affine import Affine, Range, asymmetric, symmetric
from quantcli.numerics.formats import FP16, Format
from quantcli.planning.target import Target
from quantcli.planning.wiring import wire_inputs


def _affine(span: Range, inside: Range) -> Affine:
    return asymmetric(span) if span[0] >= 0 else symmetric(span)


def _fallback(layer: Layer, format: Format) -> tuple[Format, str] | None:
    if format.integer and layer.node.op_type in ("Einsum", "GRU", "LSTM", "RNN"):
        return (
            FP16,
            f"OpenVINO loads no DQ on {layer.node.op_type} weights: stored in 16 bits",
        )
    return None


TARGET = Target(
    wire=wire_inputs,
    affine=_affine,
    fallback=_fallback,
    formats=PRECISIONS["openvino"],
    # Its kernels saturate without VNNI too, and how they pair inputs is not documented.
    limit=lambda layer: "full" if layer.depthwise else "reduce_range",
    transposes_integers=False,
    # Seen in OpenVINO 2026.5: a Concat of int8 is wrong, and with a dynamic shape a convolution
    # that has two readers and no bias gives zeros.
    unsigned_after=("Concat",),
    always_bias=True,
)
