"""ONNX Runtime's CPU provider: uint8 activations, int8 weights and int32 biases."""

from dataclasses import replace

from quantcli.graph.layers import Layer
from quantcli.numerics.affine import asymmetric
from quantcli.numerics.grid import Limit
from quantcli.planning.target import Target
from quantcli.planning.wiring import wire_kernels


def without_saturation(layer: Layer) -> Limit:
    """Kernels pair neighbours along K. An odd channel count would pair across kernel positions."""
    if layer.depthwise:
        return "full"  # its kernel widens to 16 bits before it multiplies
    return "pairs" if layer.kind == "linear" or layer.shape[1] % 2 == 0 else "7-bit"


VNNI = Target(
    wire=wire_kernels,
    affine=lambda span, inside: asymmetric(span, "uint8", inside),
    ort_cpu=True,
    integer_bias=True,
)
CPU = replace(VNNI, limit=without_saturation)
