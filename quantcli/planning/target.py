"""A target: its runtime, what that wants of a quantized graph, its prices and its advice."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import onnx_ir as ir

from quantcli.config.quantization import QuantizationSettings
from quantcli.graph.edit import Editor
from quantcli.graph.layers import Layer
from quantcli.numerics.affine import Affine, Range
from quantcli.numerics.formats import Format
from quantcli.numerics.grid import Limit
from quantcli.planning.plan import Wiring
from quantcli.planning.prices import CostTable
from quantcli.runtimes.ort.barriers import protect_floats
from quantcli.runtimes.target_runtime import TargetRuntime

# From the model, the nodes that run on integers, and a test of whether a tensor has a range.
Wire: TypeAlias = Callable[[ir.Model, Sequence[ir.Node], Callable[[ir.Value], bool]], Wiring]


@dataclass(frozen=True)
class Target:
    runtime: type[TargetRuntime]
    wire: Wire
    affine: Callable[[Range, Range], Affine]  # from a range, and the bounds to stay inside
    limit: Callable[[Layer], Limit] = lambda layer: "full"
    # A format that the runtime lacks, and the one that it gets instead.
    substitutes: Mapping[Format, Format] = field(default_factory=dict)
    # The format that a layer gets where the runtime has no kernel for it in this one, and why.
    fallback: Callable[[Layer, Format], tuple[Format, str] | None] = lambda layer, format: None
    blocks: tuple[int, int] = (16, 256)  # the least and the greatest size
    # Keeps the runtime's own rewrites from undoing or overdoing the plan.
    protect: Callable[[Editor, Iterable[tuple[Layer, Format]]], None] = protect_floats
    integer_bias: Callable[[ir.Model, Layer], bool] = lambda model, layer: False
    keeps_gelu: Callable[[ir.Node], bool] = lambda node: False  # or else it is spelled out
    objections: Callable[[ir.Model], list[str]] = lambda model: []
    half_kernels: bool = True  # its Q, DQ and quantized layers take float16
    # One for each kind of CPU that it runs on. With none, no speed is predicted.
    cost_tables: tuple[CostTable, ...] = ()
    tunes_kernels: bool = False  # the patterns in `emission/tuning` are faster on it
    quantizes_outputs: bool = False  # a convolution runs on integers only with a Q after it
    folds_constants: bool = False  # at load, so that a weight behind Cast and Mul costs no time
    shares_constants: bool = False  # a subgraph's DQ may read the main graph's constants
    always_bias: bool = False  # a convolution without one gets one that is too small to matter
    transposes_integers: bool = True  # if not, a tied weight is transposed after its DQ
    # Whether a tensor is uint8 whatever its sign, given whether it is a convolution's feature map.
    is_unsigned: Callable[[ir.Value, bool], bool] = lambda value, is_feature_map: False
    every_operator: bool = False  # it quantizes more than layers
    wide_activations: bool = False  # 16 bits, so that clipping gains nothing
    fixed: Mapping[str, Affine] = field(default_factory=dict)  # operator: its output's scale
    needs_static_shapes: bool = False  # so --shape fixes a dimension even with no data
    mixes_precisions: bool = True  # a layer in float, among integer ones, can be cheap
    # What to try when the model has measured slower than float.
    advice_if_slower: Callable[[QuantizationSettings], str | None] = lambda config: None

    # These two are filled in from the target's line in `config/targets.py`.
    formats: Collection[str] = ()
    in_onnx_runtime: bool = False
