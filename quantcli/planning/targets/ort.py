"""ONNX Runtime's CPU provider: uint8 activations, int8 weights and int32 biases."""

from dataclasses import replace

from quantcli.config.quantization import PRECISIONS
from quantcli.graph.edit import producer
from quantcli.graph.layers import Layer
from quantcli.numerics.affine import asymmetric
from quantcli.numerics.grid import Limit
from quantcli.planning.target import Target
from quantcli.planning.wiring import wire_kernels
from quantcli.runtimes.ort.barriers import may_become_gemm, protect_plan


def without_saturation(layer: Layer) -> Limit:
    """Kernels pair neighbours along K. An odd count would pair across taps or directions."""
    if layer.depthwise:
        return "full"  # its kernel widens to 16 bits before it multiplies
    run = layer.input_channels // layer.groups if layer.convolves else layer.shape[-1]
    return "pairs" if layer.kind == "linear" or run % 2 == 0 else "reduce_range"


VNNI = Target(
    wire=wire_kernels,
    affine=lambda span, inside: asymmetric(span, "uint8", inside),
    formats=PRECISIONS["ort-cpu"],
    protect=protect_plan,
    # A float bias would keep a Gemm in float, also one that the runtime makes itself.
    integer_bias=lambda model, layer: layer.has_bias_input or may_become_gemm(model, layer.node),
    # The runtime gives each reader of a DQ its own copy, and then no longer sees a GELU.
    keeps_gelu=lambda node: producer(node.inputs[0], "DequantizeLinear") is not None,
    half_kernels=False,
    has_costs=True,
    tunes_kernels=True,
    quantizes_outputs=True,
    folds_constants=True,
    shares_constants=True,
)
CPU = replace(VNNI, limit=without_saturation)
