"""Join operator rules, the target's profile and the user's rules into a plan."""

import functools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import onnx_ir as ir

from quantcli.calibration.statistics import TensorStatistics
from quantcli.config.quantization import QuantizationSettings
from quantcli.graph.edit import all_values, name_of, stand_ins
from quantcli.graph.flow import (
    activated,
    activations,
    connectors,
    exact_nodes,
    integer_results,
    is_lossy,
    pool_before,
)
from quantcli.graph.layers import Layer, find_layers, layers_of
from quantcli.graph.masks import discarded_at_padding
from quantcli.graph.signature import has_cache, input_ports
from quantcli.numerics.affine import Range
from quantcli.numerics.formats import (
    FLOAT32,
    INT8_DYNAMIC,
    INT8_TOKEN,
    INT8_WEIGHTS,
    Q8_0,
    UINT16,
    ChannelFormat,
    Format,
)
from quantcli.planning.choices import at_precision, first_choice, has_kernel, left_alone
from quantcli.planning.costs import Costs
from quantcli.planning.joins import with_joins
from quantcli.planning.placement import Penalties, place
from quantcli.planning.plan import Choice, Plan, QdqPatterns, Wiring
from quantcli.planning.prices import mean_prices
from quantcli.planning.qdq_patterns import choose_patterns, without_rounded_results
from quantcli.planning.scales import Scales
from quantcli.planning.targets import target_of
from quantcli.planning.targets.ort_prices import AVX2
from quantcli.runtimes.ort.releases import EIGHT_BIT_BLOCKS_IN_FLOAT

_DOES_NOT_PAY = "an integer kernel would not pay for its conversions: stored in 8 bits"
_PARTNER = "the LSTM's other weight is not on an integer kernel: stored in 8 bits"


class Planner:
    def __init__(
        self,
        model: ir.Model,
        statistics: Mapping[str, TensorStatistics],
        config: QuantizationSettings,
        lossy: bool = False,  # whether connectors that cost accuracy may run on integers
    ) -> None:
        self._lossy = lossy or config.placement == "all"
        statistics = _with_stand_ins(model, statistics)
        self.model = model
        self.statistics = statistics
        self._config = config
        self.target = target_of(config)
        self.layers = find_layers(model)
        self.scales = Scales(model, self.layers, statistics, config, self.target)
        # A target with no table still needs some order for its moves, which any CPU's gives.
        self.cost_tables = self.target.cost_tables or (AVX2,)
        self.costs = Costs(statistics, mean_prices(self.cost_tables))
        self.weighs_costs = bool(self.target.cost_tables) and config.placement == "auto"
        self.sharers: defaultdict[ir.Value, list[Layer]] = defaultdict(list)
        for layer in self.layers:
            self.sharers[layer.weight].append(layer)
        exact = exact_nodes(model)
        joints = connectors(self.layers)
        self._choices = {
            layer.key: self._choose(layer, layer.node in exact) for layer in self.layers
        }
        self._connectors = {
            node: (self.costs.connector(node, False), self.costs.connector(node, True))
            for node in model.graph.all_nodes()
            if node in joints and node not in exact and (self._lossy or not is_lossy(node))
            if all(map(self.scales.has_range, (*activations(node), *integer_results(node))))
        }

        heads = (layer for layer in self.layers if layer.kind == "linear")
        self._pools = {head.node: pool for head in heads if (pool := pool_before(head))}

    def plan(
        self, moves: Mapping[str, Choice] | None = None, clips: Mapping[str, Range] | None = None
    ) -> Plan:
        """`moves` overrides layers' choices, and `clips` tensors' ranges."""
        choices = {**self._choices, **(moves or {})}
        self._match_lstm_weights(choices)
        self._match_experts(choices)
        nodes = self._place(choices)
        for layer in self.layers:
            if choices[layer.key].format.static and layer.node not in nodes:
                choices[layer.key] = self.moved(
                    choices[layer.key], layer, INT8_WEIGHTS, _DOES_NOT_PAY
                )
        self._match_sharers(choices)
        nodes |= {x.node for x in self.layers if choices[x.key].format is UINT16}
        wiring = Wiring()
        patterns = QdqPatterns()
        if self.weighs_costs:  # `--placement all` keeps to plain QDQ
            patterns = choose_patterns(self.layers, choices, nodes, self.costs)
        if nodes:
            ordered = [node for node in self.model.graph.all_nodes() if node in nodes]
            wiring = self.target.wire(self.model, ordered, self.scales.has_range)
            unrounded = (node for node in ordered if name_of(node) in patterns.float_results)
            wiring = without_rounded_results(wiring, unrounded)
        scales = self.scales.of(wiring, clips or {})
        plan = Plan(choices, wiring, scales, frozenset(map(name_of, nodes)), patterns)
        return with_joins(plan, self.layers, self.scales) if self.weighs_costs else plan

    def integer_nodes_at(self, plan: Plan, penalties: Penalties) -> set[ir.Node]:
        """Those of `plan` that stay on integers when that costs more."""
        return self._place(plan.layers, penalties)

    def alone(self, layer: Layer, plan: Plan, clips: Mapping[str, Range]) -> Plan:
        """The part of `plan` that is one layer's: its weight, its input and what it writes."""
        choice = plan.layers[layer.key]
        if layer.kind == "lstm" and choice.format.ranges:  # its kernel needs the other weight too
            choice = replace(choice, format=INT8_WEIGHTS)
        if layer.kind == "experts":
            return Plan({x.key: choice for x in layers_of(layer.node)}, Wiring(), {})
        if not choice.format.static:
            return Plan({layer.key: choice}, Wiring(), {})
        whole = self.target.wire(self.model, [layer.node], self.scales.has_range)
        results = integer_results(layer.node)
        after = {name_of(value) for value in activated(layer, plan.integer_nodes)}
        wiring = Wiring(
            whole.written & set(map(name_of, results)) | plan.wiring.written & after,
            frozenset(use for use in whole.reads if use[0] == layer.name),
            whole.absorbed & {name_of(value.producer() or value) for value in results},
        )
        patterns = QdqPatterns(float_results=plan.patterns.float_results & {layer.name})
        wiring = without_rounded_results(wiring, [layer.node] if patterns.float_results else [])
        return Plan({layer.key: choice}, wiring, self.scales.of(wiring, clips), patterns=patterns)

    def with_model(self, model: ir.Model, statistics: Mapping[str, TensorStatistics]) -> "Planner":
        return Planner(model, statistics, self._config, self._lossy)

    def with_lossy_connectors(self) -> "Planner | None":
        """None if that would change nothing."""
        if self._lossy or not any(map(is_lossy, connectors(self.layers))):
            return None
        return Planner(self.model, self.statistics, self._config, lossy=True)

    def moved(self, choice: Choice, layer: Layer, format: Format, reason: str) -> Choice:
        return at_precision(choice, layer, format, self.target, reason)

    def _choose(self, layer: Layer, exact: bool) -> Choice:
        tied = len({other.kind == "table" for other in self.sharers[layer.weight]}) > 1
        choice = first_choice(layer, self._config, self.target, tied)
        if exact and choice.format is not FLOAT32:
            return left_alone("its result decides a shape or picks experts, and must stay exact")
        in_float = (
            self._config.oldest_release or EIGHT_BIT_BLOCKS_IN_FLOAT
        ) >= EIGHT_BIT_BLOCKS_IN_FLOAT
        if choice.format is Q8_0 and in_float and not has_cache(input_ports(self.model)):
            # Rounding the input would cause most of the error, and saves little on long inputs.
            return replace(choice, rounds_input=False)
        if choice.format is INT8_DYNAMIC and layer.input in self._discarded_at_padding:
            return self._without_a_shared_range(choice, layer, "its padded tokens may hold NaN")
        if not choice.format.static:
            return choice
        writes = layer.convolves and self.target.quantizes_outputs
        for value in (layer.input, *(integer_results(layer.node) if writes else ())):
            if value is None:
                return self.moved(choice, layer, INT8_WEIGHTS, "it has no activation input")
            if self.scales.has_range(value):
                continue
            tensor = self.statistics.get(name_of(value))
            if tensor is None or not (tensor.count or tensor.non_finite):
                cause = f"calibration never saw {name_of(value)!r}"
                return self._without_a_shared_range(choice, layer, cause)
            if not tensor.count:
                return left_alone(f"calibration never saw a finite value of {name_of(value)!r}")
            reason = f"{name_of(value)!r} holds mask values or infinities: stored in 8 bits"
            return self.moved(choice, layer, INT8_WEIGHTS, reason)
        return choice

    @functools.cached_property
    def _discarded_at_padding(self) -> set[ir.Value]:
        return discarded_at_padding(self.model)

    def _without_a_shared_range(self, choice: Choice, layer: Layer, cause: str) -> Choice:
        """As in a branch that never ran, which must not keep a float copy of a shared weight.

        No data will judge the layer, so it gets the integer kernel that outliers harm least.
        """
        dynamic = INT8_TOKEN.name in self.target.formats and has_kernel(layer, INT8_TOKEN)
        format = INT8_TOKEN if dynamic else INT8_WEIGHTS
        return self.moved(choice, layer, format, f"{cause}: {format.description}")

    def _place(
        self, choices: Mapping[str, Choice], penalties: Penalties | None = None
    ) -> set[ir.Node]:
        """The nodes that run on integers with calibrated ranges."""
        prices: dict[ir.Node, tuple[float, float]] = {}
        readers = set()
        for layer in self.layers:
            choice = choices[layer.key]
            if not choice.format.static:
                continue
            in_float = self.costs.layer(layer, FLOAT32)
            on_integers = self.costs.layer(layer, choice.format)
            if choice.pinned or not self.weighs_costs or not in_float:
                in_float = math.inf
            if layer.convolves:
                prices[layer.node] = (in_float, on_integers)
            elif on_integers < in_float:
                readers.add(layer.node)
        if not prices:
            return readers
        prices |= self._connectors | self._float_pools(readers)
        return readers | place(prices, readers, self.costs, penalties)

    def _float_pools(self, readers: set[ir.Node]) -> dict[ir.Node, tuple[float, float]]:
        """An average is finer than 8 bits, which a head that reads no integers should get."""
        return {
            pool: (self._connectors[pool][0], math.inf)
            for head, pool in self._pools.items()
            if head not in readers and pool in self._connectors
        }

    def _match_lstm_weights(self, choices: dict[str, Choice]) -> None:
        """The kernel takes both of an LSTM's weights, or neither."""
        weights = [layer for layer in self.layers if layer.kind == "lstm"]
        in_float = {layer.node for layer in weights if not choices[layer.key].format.ranges}
        for layer in weights:
            if layer.node in in_float and choices[layer.key].format.ranges:
                choices[layer.key] = self.moved(choices[layer.key], layer, INT8_WEIGHTS, _PARTNER)

    def _match_experts(self, choices: dict[str, Choice]) -> None:
        """One kernel takes all of a node's experts, so they get the finest format among theirs."""
        for node in {layer.node for layer in self.layers if layer.kind == "experts"}:
            keys = [layer.key for layer in layers_of(node)]
            finest = max((choices[key] for key in keys), key=lambda choice: choice.format.bits)
            choices.update(dict.fromkeys(keys, finest))

    def _match_sharers(self, choices: dict[str, Choice]) -> None:
        """Give a shared weight one limit, so that it is stored once."""
        for layers in self.sharers.values():
            limits = {choices[layer.key].limit for layer in layers}
            strictest = next(
                limit for limit in ("reduce_range", "pairs", "full") if limit in limits
            )
            for layer in layers:
                if isinstance(choices[layer.key].format, ChannelFormat):
                    choices[layer.key] = replace(choices[layer.key], limit=strictest)


def _with_stand_ins(
    model: ir.Model, statistics: Mapping[str, TensorStatistics]
) -> Mapping[str, TensorStatistics]:
    """A saved file may know a tensor only as it was before a Pad was folded, or it was narrowed."""
    found = {
        name_of(value): statistics[alias]
        for value in all_values(model)
        for alias in sorted(stand_ins(value) & statistics.keys())
    }
    return {**statistics, **{k: v for k, v in found.items() if k not in statistics}}
