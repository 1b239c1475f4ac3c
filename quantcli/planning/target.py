"""What a runtime wants of a quantized graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import onnx_ir as ir

from quantcli.graph.layers import Layer
from quantcli.numerics.affine import Affine, Range
from quantcli.numerics.grid import Limit
from quantcli.planning.plan import Wiring

# From the model, the nodes that run on integers, and a test of whether a tensor has a range.
Wire: TypeAlias = Callable[[ir.Model, Sequence[ir.Node], Callable[[ir.Value], bool]], Wiring]


def _no_objections(model: ir.Model) -> list[str]:
    return []


@dataclass(frozen=True)
class Target:
    wire: Wire
    affine: Callable[[Range, Range], Affine]  # from a range, and the bounds to stay inside
    limit: Callable[[Layer], Limit] = lambda layer: "full"
    # ONNX Runtime's CPU provider: its cost model, dynamic kernels and load-time folding apply.
    ort_cpu: bool = False
    integer_bias: bool = False
    always_bias: bool = False  # a convolution without one gets one that is too small to matter
    per_channel_linear: bool = True
    transposes_integers: bool = True  # if not, a tied weight is transposed after its DQ
    unsigned_after: tuple[str, ...] = ()  # operators whose output is uint8, whatever its sign
    every_operator: bool = False  # it quantizes more than layers, and keeps fused operators whole
    wide_activations: bool = False  # 16 bits, so that clipping gains nothing
    fixed: Mapping[str, Affine] = field(default_factory=dict)  # operator: its output's scale
    objections: Callable[[ir.Model], list[str]] = _no_objections
