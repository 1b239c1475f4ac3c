"""The scale and zero point of each tensor that the wiring quantizes."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import product

import numpy as np
import onnx_ir as ir

from quantcli.calibration.ranges import auto_method, choose_range
from quantcli.calibration.statistics import TensorStatistics
from quantcli.config.quantization import Method, QuantizationSettings
from quantcli.graph.edit import all_values, is_constant, name_of, producer, scalar
from quantcli.graph.flow import LARGEST_CONSTANT, around_convolutions, clamp_bounds, sensitive_range
from quantcli.graph.layers import Layer, layers_of
from quantcli.graph.masks import masked_scores
from quantcli.numerics.affine import UNBOUNDED, Affine, Range, asymmetric
from quantcli.planning.choices import matches
from quantcli.planning.plan import Scale, Wiring
from quantcli.planning.target import Target

_WIDER = 2**0.5  # past it, a coarser grid adds more noise than a second rounding does


class Scales:
    def __init__(
        self,
        model: ir.Model,
        layers: list[Layer],
        statistics: Mapping[str, TensorStatistics],
        config: QuantizationSettings,
        target: Target,
    ) -> None:
        self._statistics = statistics
        self._config = config
        self._target = target
        self._values = {name_of(value): value for value in all_values(model)}
        self._nodes = {name_of(node): node for node in model.graph.all_nodes()}
        self._feature_maps = around_convolutions(layers)
        self._masked = masked_scores(model, LARGEST_CONSTANT) if target.every_operator else ()
        self._methods: dict[str, Method] = {}
        self._forced: dict[str, Range] = {}
        self._ranges: dict[tuple[str, Method], Range] = {}
        # By rule first: where layers share an input, the later rule still wins.
        for rule, layer in product(config.rules, layers):
            if layer.input is not None and matches(rule.pattern, layer):
                name = name_of(layer.input)
                if rule.method:
                    self._methods[name] = rule.method
                if rule.range:
                    self._forced[name] = rule.range

    def has_range(self, value: ir.Value) -> bool:
        if value.dtype == ir.DataType.FLOAT16:
            return False  # a float16 model's port: its float32 copy is the one to quantize
        tensor = self._statistics.get(name_of(value))
        observed = bool(tensor and tensor.count and not tensor.masked)
        return name_of(value) in self._forced or (observed and value not in self._masked)

    def is_set_by_rule(self, name: str) -> bool:
        return name in self._forced or name in self._methods

    def is_automatic(self, name: str) -> bool:
        return self._config.method == "auto" and not self.is_set_by_rule(name)

    def of(self, wiring: Wiring, clips: Mapping[str, Range]) -> dict[str, Scale]:
        """`clips` holds ranges that a search chose."""
        read = (self._nodes[node].inputs[index] for node, index in wiring.reads)
        computed = {name_of(value) for value in read if value and not is_constant(value)}
        groups: dict[str, list[str]] = {}
        for name in sorted(wiring.written | computed):
            root = name
            while root in wiring.shares:
                root = wiring.shares[root]
            groups.setdefault(root, []).append(name)
        scales: dict[str, Scale] = {}
        for root, names in groups.items():
            scales |= dict.fromkeys(names, self._scale(root, [root, *names], wiring, clips))
        return scales

    def _scale(
        self, root: str, names: list[str], wiring: Wiring, clips: Mapping[str, Range]
    ) -> Scale:
        value = self._values[root]
        maker = value.producer()
        absorbs = maker is not None and name_of(maker) in wiring.absorbed
        inside = (clamp_bounds(maker) if maker and absorbs else None) or UNBOUNDED
        if maker is not None and maker.op_type in self._target.fixed:
            return Scale(self._target.fixed[maker.op_type], "fixed by the target")
        if (
            maker is not None
            and (table := next((x for x in layers_of(maker) if x.kind == "table"), None))
            and (name_of(maker), 0) in wiring.reads
        ):
            weight = table.tensor.numpy()
            span = float(weight.min()), float(weight.max())
            return Scale(self._target.affine(span, UNBOUNDED), "its table's")
        is_gate = self._target.tunes_kernels and producer(value, "HardSigmoid") is not None
        if is_gate and not any(map(self.is_set_by_rule, names)):
            span = (0.0, 1.0)
            method = "fixed by its operator"
        else:
            span, method = self._range(value, names, clips)
        unsigned = self._target.is_unsigned(value, value in self._feature_maps)
        affine = asymmetric(span) if unsigned else self._target.affine(span, inside)
        if self._target.tunes_kernels and root in wiring.written and not self.is_set_by_rule(root):
            affine = _on_grid(affine, _shift(value))
        return Scale(affine, method)

    def _range(
        self, value: ir.Value, names: list[str], clips: Mapping[str, Range]
    ) -> tuple[Range, str]:
        if forced := next((self._forced[name] for name in names if name in self._forced), None):
            return forced, "forced by a rule"
        method = next((self._methods[n] for n in names if n in self._methods), self._config.method)
        if method == "auto" and names[0] in clips:
            return clips[names[0]], "output error"
        if method == "auto":
            method = auto_method(value in self._feature_maps and not self._target.wide_activations)
        if (names[0], method) not in self._ranges:
            tensor = self._statistics[names[0]]
            sensitive = sensitive_range(value)
            self._ranges[names[0], method] = choose_range(tensor, method, self._config, sensitive)
        return self._ranges[names[0], method], method


def _shift(value: ir.Value) -> float:
    """The single number that was added to make `value`, or 0."""
    add = producer(value, "Add")
    return next(filter(None, map(scalar, add.inputs)), 0) if add else 0


def _on_grid(affine: Affine, shift: float) -> Affine:
    """A slightly wider grid that holds `shift`, so that a zero point can do the adding."""
    steps = math.floor(abs(shift) / affine.scale)
    if not steps or abs(shift) / steps > affine.scale * _WIDER:
        return affine
    return replace(affine, scale=float(np.float32(abs(shift) / steps)))
