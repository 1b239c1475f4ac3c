"""Everything that decides a quantized model. A search tries changed copies of one."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

import onnx_ir as ir

from quantcli.algorithms.rounder import Rounder
from quantcli.arrays import Array
from quantcli.emission import emit
from quantcli.numerics.affine import Range
from quantcli.planning.joins import round_joined
from quantcli.planning.plan import Choice, Plan
from quantcli.planning.planner import Planner
from quantcli.planning.rounding import round_layers
from quantcli.progress import Progress, silent


@dataclass(frozen=True, eq=False)
class Recipe:
    planner: Planner
    rounder: Rounder = field(default_factory=Rounder)
    clips: Mapping[str, Range] = field(default_factory=dict)
    moves: Mapping[str, Choice] = field(default_factory=dict)
    origins: Mapping[str, str] = field(default_factory=dict)  # a changed tensor: its source
    centres: Mapping[str, Array] = field(default_factory=dict)  # a centred tensor: what it lost

    def source_of(self, name: str) -> str:
        """The tensor of the float model that this one was made from."""
        return self.source_of(self.origins[name]) if name in self.origins else name

    @functools.cached_property
    def plan(self) -> Plan:
        return self.planner.plan(self.moves, self.clips)

    def build(
        self, progress: Progress = silent, label: str = "Quantizing", in_half: bool = False
    ) -> ir.Model:
        planner = self.planner
        layers = planner.layers
        plan = self.plan
        plain = [layer for layer in layers if not plan.join_read_by(layer)]
        rounded = round_layers(plain, plan, self.rounder, progress, label)
        for layer in filter(plan.join_read_by, layers):
            rounded[layer.key] = round_joined(layer, plan, self.rounder)
        ranges = planner.statistics if in_half else None
        return emit(planner.model.clone(), layers, plan, rounded, planner.target, ranges)
