"""What a constant input is to its node: which kind of layer's weight, if any."""

import math

import onnx_ir as ir

from quantcli.graph.edit import is_constant, producer
from quantcli.graph.operators import LayerKind, operator_of

# A smaller constant under a Gather is a list of settings, not an embedding.
_MIN_TABLE_SIZE, _MIN_TABLE_WIDTH = 256, 8


def lacks_kernel(node: ir.Node) -> bool:
    """Integer kernels need a computed input and, for a convolution, a constant bias."""
    biases = node.inputs[2:] if node.op_type == "Conv" else ()
    computed_bias = any(bias is not None and not is_constant(bias) for bias in biases)
    return computed_bias or is_constant(behind_transpose(node.inputs[0]))


def behind_transpose(value: ir.Value | None) -> ir.Value | None:
    transpose = producer(value, "Transpose")
    if transpose is None or tuple(transpose.attributes.get_ints("perm", (1, 0))) != (1, 0):
        return value
    source = transpose.inputs[0]
    tensor = source.const_value if source is not None else None
    return source if tensor is not None and len(tensor.shape) == 2 else value


def role_of(node: ir.Node, slot: int, shape: tuple[int, ...]) -> tuple[LayerKind, int] | None:
    """The kind of layer, and the axis of output channels in the weight as the node reads it."""
    kind = operator_of(node).layer
    if kind is None or len(shape) < 2:
        return None
    if kind == "table":
        embeds = len(shape) == 2 and node.attributes.get_int("axis", 0) == 0
        large = math.prod(shape) >= _MIN_TABLE_SIZE and shape[1] >= _MIN_TABLE_WIDTH
        return (kind, 0) if embeds and large else None
    if kind == "conv":
        return kind, 0
    if kind == "linear" and slot == 0:
        return "stored", len(shape) - 2
    if kind == "linear" and len(shape) == 2:
        return kind, 0 if node.attributes.get_int("transB", 0) else 1
    if node.op_type in ("ConvTranspose", "GRU", "LSTM", "RNN"):
        return "stored", 1
    by_row = node.op_type in ("FusedConv", "EmbedLayerNormalization")
    return "stored", 0 if by_row else len(shape) - 1
