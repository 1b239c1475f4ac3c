"""ONNX Runtime's CPU provider: uint8 activations, int8 weights and int32 biases."""

from quantcli.config.quantization import QuantizationSettings
from quantcli.graph.edit import producer
from quantcli.graph.layers import Layer
from quantcli.numerics.affine import asymmetric
from quantcli.numerics.grid import Limit
from quantcli.planning.target import Target
from quantcli.planning.targets.ort_prices import AVX2, VNNI
from quantcli.planning.wiring import wire_kernels
from quantcli.runtimes.ort.barriers import may_become_gemm, protect_plan
from quantcli.runtimes.target_runtime import TargetRuntime


def without_saturation(layer: Layer) -> Limit:
    """Kernels pair neighbours along K. An odd count would pair across taps or directions."""
    if layer.depthwise:
        return "full"  # its kernel widens to 16 bits before it multiplies
    run = layer.input_channels // layer.groups if layer.convolves else layer.shape[-1]
    return "pairs" if layer.kind == "linear" or run % 2 == 0 else "reduce_range"


def _advice_if_slower(config: QuantizationSettings) -> str | None:
    if config.only_converts:
        return None
    if config.precision == "q8_0":
        return "Without a key/value cache, q8_0 computes in float. --weights int8 is faster."
    if config.effective_mode == "weights":
        return "Weights alone save time only on short inputs. For speed, try --mode static."
    if config.placement == "all":
        return "For speed, drop --placement all: some integer kernels cost more than they save."
    return None


TARGET = Target(
    runtime=TargetRuntime,
    wire=wire_kernels,
    affine=lambda span, inside: asymmetric(span, "uint8", inside),
    limit=without_saturation,
    protect=protect_plan,
    # A float bias would keep a Gemm in float, also one that the runtime makes itself.
    integer_bias=lambda model, layer: layer.has_bias_input or may_become_gemm(model, layer.node),
    # The runtime gives each reader of a DQ its own copy, and then no longer sees a GELU.
    keeps_gelu=lambda node: producer(node.inputs[0], "DequantizeLinear") is not None,
    half_kernels=False,
    cost_tables=(AVX2, VNNI),
    tunes_kernels=True,
    quantizes_outputs=True,
    folds_constants=True,
    shares_constants=True,
    advice_if_slower=_advice_if_slower,
)
