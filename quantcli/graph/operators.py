"""What quantcli knows about each operator: a row, and the traits that many operators share."""

import enum
import math
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import onnx_ir as ir

from quantcli.numerics.affine import UNBOUNDED, Range

CONTRIB = "com.microsoft"
# "stored" layers have no integer kernel: their weights are only stored small. A "deconv" or an
# "lstm" has one only in ONNX Runtime, and its weights are rounded without a look at its inputs.
LayerKind: TypeAlias = Literal["conv", "linear", "table", "deconv", "lstm", "experts", "stored"]


class Trait(enum.Flag):
    RANDOM = enum.auto()
    CONTROL_FLOW = enum.auto()
    GROWS = enum.auto()  # it can turn a few bytes into many
    READS_SHAPE = enum.auto()  # and no values
    KEEPS_VALUES = enum.auto()  # its outputs hold values of its first input, rearranged or picked
    DECODES = enum.auto()  # it may lie between a stored weight and its layer
    QDQ = enum.auto()
    ROUNDS = enum.auto()  # to whole numbers
    MAY_VANISH = enum.auto()  # it often changes nothing, and runtimes then remove it
    GATES = enum.auto()  # scaling either input scales its output
    BENDS = enum.auto()  # at fixed points, so that no rescaling passes through it
    BY_TOKEN = enum.auto()  # it acts on each value, or on each row of the last axis, alone
    SIZED_BY_VALUES = enum.auto()  # its inputs' shapes may not settle its outputs'
    AMPLIFIES = enum.auto()  # its output may be far larger than its input
    NORMALIZES = enum.auto()  # its output is small, however large its input
    KEEPS_EPSILON = enum.auto()  # a tiny input may be all that keeps its output from zero
    JOINS_GEMM = enum.auto()  # ONNX Runtime fuses it into the Gemm before it, in float


@dataclass(frozen=True)
class Operator:
    layer: LayerKind | None = None
    weights: tuple[int, ...] = ()  # the inputs that may hold a weight
    # On integers: "moves" keeps its input's scale; "computes" has a kernel with a scale of its
    # own; "clamps" is absorbed by the range of the kernel before it.
    integer: Literal["moves", "computes", "clamps"] | None = None
    data: int | None = 1  # how many leading inputs carry activations; None: all
    keeps_channels: bool = False  # the output's channels are the input's
    spatial: bool = False  # ...but only when channels are on axis 1
    homogeneous: bool = False  # f(s * x) = s * f(x) for each channel's s > 0
    gain_axis: int | None = None  # its inputs 1 and 2 scale and shift the channels on this axis
    fused_gains: tuple[int, ...] = ()  # the inputs that scale and shift its first output alone
    sensitive: Range = UNBOUNDED  # outside it, a change of input does not change the output
    least: float = -math.inf  # no output is lower
    bounded: bool = False  # its output has a range of its own, which some kernels insist on
    exact: tuple[int, ...] = ()  # inputs that must stay exact, as those that decide a shape
    ends_exact: bool = False  # its output is whole numbers that small errors seldom change
    weight_axis: int = -1  # of the output channels, in a weight that is only stored
    bias: int | None = None  # the input that takes a bias
    integer_weight: int | None = None  # an integer kernel, and the input that holds its weight
    traits: Trait = Trait(0)  # noqa: RUF009


_ELEMENTWISE = Operator(keeps_channels=True)
_GELU = Operator(keeps_channels=True, sensitive=(-6, math.inf), least=-0.171)
_NORM = Operator(keeps_channels=True, gain_axis=-1)
_BINARY = Operator(data=2, keeps_channels=True)
_POOL = Operator(integer="computes", keeps_channels=True, spatial=True, homogeneous=True)
_RESHAPE = Operator(integer="moves", exact=(1,))
_RECURRENT = Operator("stored", (1, 2), weight_axis=1)
_COUNTS = Operator(ends_exact=True)
_INTEGER_KERNEL = Operator(integer_weight=1)
_QLINEAR_KERNEL = Operator(integer_weight=3)

OPERATORS: dict[str, Operator] = {
    "Conv": Operator("conv", (1,), bias=2),
    "MatMul": Operator("linear", (1, 0), data=2),
    "Gemm": Operator("linear", (1, 0), data=2, bias=2),
    "Gather": Operator("table", (0,), integer="moves"),
    "ConvTranspose": Operator("deconv", (1,), weight_axis=1, bias=2),
    "Einsum": Operator("stored", (1, 0, 2), data=None),
    "GRU": _RECURRENT,
    "LSTM": replace(_RECURRENT, layer="lstm"),
    "RNN": _RECURRENT,
    f"{CONTRIB}.Attention": Operator("stored", (1,)),
    f"{CONTRIB}.EmbedLayerNormalization": Operator("stored", (2, 3), weight_axis=0),
    f"{CONTRIB}.FusedConv": Operator("stored", (1,), weight_axis=0),
    f"{CONTRIB}.FusedGemm": Operator("stored", (1,)),
    f"{CONTRIB}.FusedMatMul": Operator("stored", (1,)),
    f"{CONTRIB}.MoE": Operator("experts", (2, 4, 6), weight_axis=1, exact=(1,)),
    f"{CONTRIB}.SkipLayerNormalization": Operator(fused_gains=(2, 3)),
    f"{CONTRIB}.SkipSimplifiedLayerNormalization": Operator(fused_gains=(2,)),
    "Relu": Operator(integer="clamps", keeps_channels=True, homogeneous=True, least=0),
    "Clip": Operator(integer="clamps", keeps_channels=True, homogeneous=True),
    "Add": Operator(integer="computes", data=2, keeps_channels=True, homogeneous=True),
    "Mul": Operator(integer="computes", data=2, keeps_channels=True),
    "Concat": Operator(integer="computes", data=None),
    "LeakyRelu": Operator(integer="computes", keeps_channels=True, homogeneous=True),
    "Sigmoid": Operator(integer="computes", keeps_channels=True, sensitive=(-12, 12), bounded=True),
    "AveragePool": _POOL,
    "GlobalAveragePool": _POOL,
    "MaxPool": Operator(integer="moves", keeps_channels=True, spatial=True, homogeneous=True),
    "Resize": Operator(
        integer="moves", keeps_channels=True, spatial=True, homogeneous=True, exact=(1, 2, 3)
    ),
    "DepthToSpace": Operator(integer="moves"),
    "Flatten": Operator(integer="moves"),
    "Transpose": Operator(integer="moves"),
    "Reshape": _RESHAPE,
    "Split": _RESHAPE,
    "Squeeze": _RESHAPE,
    "Unsqueeze": _RESHAPE,
    "Slice": Operator(integer="moves", exact=(1, 2, 3, 4)),
    "HardSwish": Operator(
        integer="computes", keeps_channels=True, sensitive=(-3, math.inf), least=-0.375
    ),
    "Gelu": _GELU,
    f"{CONTRIB}.Gelu": _GELU,
    "Tanh": Operator(keeps_channels=True, sensitive=(-6, 6), bounded=True),
    "BatchNormalization": Operator(keeps_channels=True, gain_axis=1),
    "HardSigmoid": Operator(integer="computes", keeps_channels=True, bounded=True),
    "InstanceNormalization": Operator(keeps_channels=True, gain_axis=1),
    "LayerNormalization": _NORM,
    "RMSNormalization": _NORM,
    "SimplifiedLayerNormalization": _NORM,
    "PRelu": Operator(keeps_channels=True, homogeneous=True),
    "Softmax": _ELEMENTWISE,
    "Div": _BINARY,
    "Sub": _BINARY,
    "Pow": Operator(exact=(1,)),
    "Pad": Operator(exact=(1,)),
    "ConstantOfShape": Operator(data=0, exact=(0,)),
    "Expand": Operator(exact=(1,)),
    "Range": Operator(data=0, exact=(0, 1, 2)),
    "Tile": Operator(exact=(1,)),
    "ArgMax": _COUNTS,
    "ArgMin": _COUNTS,
    "Greater": _COUNTS,
    "GreaterOrEqual": _COUNTS,
    "Less": _COUNTS,
    "LessOrEqual": _COUNTS,
    "NonMaxSuppression": _COUNTS,
    "NonZero": _COUNTS,
    "Shape": _COUNTS,
    "Size": _COUNTS,
    "TopK": Operator(exact=(1,), ends_exact=True),
    "ConvInteger": _INTEGER_KERNEL,
    "MatMulInteger": _INTEGER_KERNEL,
    "QLinearConv": _QLINEAR_KERNEL,
    "QLinearMatMul": _QLINEAR_KERNEL,
    f"{CONTRIB}.DynamicQuantizeLSTM": _INTEGER_KERNEL,
    f"{CONTRIB}.DynamicQuantizeMatMul": _INTEGER_KERNEL,
    f"{CONTRIB}.GatherBlockQuantized": Operator(integer_weight=0),
    f"{CONTRIB}.MatMulIntegerToFloat": _INTEGER_KERNEL,
    f"{CONTRIB}.MatMulNBits": _INTEGER_KERNEL,
    f"{CONTRIB}.QAttention": _INTEGER_KERNEL,
    f"{CONTRIB}.QGemm": _QLINEAR_KERNEL,
    f"{CONTRIB}.QLinearConvTranspose": _QLINEAR_KERNEL,
    f"{CONTRIB}.QMoE": Operator(integer_weight=2),
}
_LAYER_WORDS = (
    "MoE",
    "Conv",
    "Gemm",
    "MatMul",
    "Attention",
    "Gather",
    "Embed",
    "LSTM",
    "GRU",
    "RNN",
)
_UNKNOWN = Operator()
_TRAITS = {
    Trait.RANDOM: "Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform "
    "RandomUniformLike",
    Trait.CONTROL_FLOW: "If Loop Scan",
    Trait.GROWS: "ConstantOfShape Expand OneHot Range Tile",
    Trait.READS_SHAPE: "Shape Size",
    Trait.KEEPS_VALUES: "Abs Cast CastLike Compress Expand Flatten Gather GatherElements GatherND "
    "Identity Pad ReduceMax ReduceMin Relu Reshape Slice Split Squeeze Tile Transpose Unsqueeze",
    Trait.DECODES: "Cast DequantizeLinear Identity QuantizeLinear Reshape Transpose",
    Trait.QDQ: "DequantizeLinear QuantizeLinear",
    Trait.ROUNDS: "Ceil Floor Round",
    Trait.MAY_VANISH: "Cast Dropout Identity",
    Trait.GATES: "Mul",
    Trait.BENDS: "HardSigmoid HardSwish",
    Trait.BY_TOKEN: f"Add Cast Div Erf Gelu {CONTRIB}.Gelu Identity LayerNormalization Mul Pow "
    "Reciprocal Relu RMSNormalization Sigmoid Sqrt Sub Tanh",
    Trait.SIZED_BY_VALUES: "Ceil Compress If Loop NonMaxSuppression NonZero Unique",
    Trait.AMPLIFIES: "CumSum Exp Pow ReduceL1 ReduceProd ReduceSum ReduceSumSquare",
    Trait.NORMALIZES: "Div LayerNormalization RMSNormalization Reciprocal Sigmoid Softmax "
    "Sqrt Tanh",
    Trait.KEEPS_EPSILON: "Add Clip Expand Max Reshape Sqrt Unsqueeze",
    Trait.JOINS_GEMM: "Elu HardSigmoid LeakyRelu Selu Sigmoid Softplus Softsign Sum Tanh "
    "ThresholdedRelu Transpose",
}
for _trait, _names in _TRAITS.items():
    for _name in _names.split():
        _row = OPERATORS.get(_name, _UNKNOWN)
        OPERATORS[_name] = replace(_row, traits=_row.traits | _trait)


def op_name(node: ir.Node) -> str:
    """The operator's type, behind its domain where that is not ONNX's own."""
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def operator_of(node: ir.Node) -> Operator:
    return OPERATORS.get(op_name(node), _UNKNOWN)


def data_inputs(node: ir.Node) -> list[ir.Value]:
    return [value for value in node.inputs[: operator_of(node).data] if value is not None]


def operator_named(op_type: str) -> Operator:
    """For graphs that other tools wrote, where an operator's domain may be either one."""
    return OPERATORS.get(op_type) or OPERATORS.get(f"{CONTRIB}.{op_type}", _UNKNOWN)


def has(node: ir.Node, traits: Trait) -> bool:
    """Whether the node's operator has any of `traits`."""
    return bool(operator_named(node.op_type).traits & traits)


def is_layer(op: str) -> bool:
    """Whether an operator, however it is fused or quantized, is a kind that has weights."""
    return any(word in op for word in _LAYER_WORDS)


def is_integer_kernel(op_type: str) -> bool:
    """Whether it multiplies by a layer's weights while those are still integers."""
    return bool(operator_named(op_type).integer_weight)  # input 0 is a table, only looked up
