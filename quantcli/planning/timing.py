"""The time that a plan is predicted to take on each of several CPUs, in float multiply-adds."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import onnx_ir as ir

from quantcli.arrays import Array
from quantcli.graph.edit import name_of
from quantcli.graph.flow import activations, connectors, integer_maker, integer_results
from quantcli.graph.layers import Layer
from quantcli.graph.operators import operator_of
from quantcli.numerics.formats import FLOAT32, Format
from quantcli.planning.costs import Costs
from quantcli.planning.placement import conversions
from quantcli.planning.plan import Plan
from quantcli.planning.planner import Planner
from quantcli.planning.prices import Prices


class Timing:
    """Each method gives an array, with an entry for each CPU."""

    def __init__(self, planner: Planner, prices: Iterable[Prices] | None = None) -> None:
        """By default, the CPUs are those of the target's cost tables."""
        if prices is None:
            prices = [table.prices for table in planner.cost_tables]
        self._cpus = [Costs(planner.statistics, column) for column in prices]
        self._layers = planner.layers
        joints = connectors(planner.layers)
        self._connectors = [node for node in planner.model.graph.all_nodes() if node in joints]

    def in_float(self) -> Array:
        return self._total({layer.key: FLOAT32 for layer in self._layers}, ())

    def of(self, plan: Plan) -> Array:
        formats = {key: choice.format for key, choice in plan.layers.items()}
        return self._total(formats, plan.integer_nodes)

    def added(self, plan: Plan, layer: Layer, format: Format) -> Array:
        """What moving one layer adds, with the conversions at its borders, if no other moves."""
        before = plan.layers[layer.key].format
        added = self._layer(layer, format) - self._layer(layer, before)
        if before.static and not format.static:
            nearby = [node for node in _neighbours(layer) if name_of(node) in plan.integer_nodes]
            staying = [node for node in nearby if node is not layer.node]
            added += self._conversions(staying) - self._conversions(nearby)
        return added

    def _total(self, formats: Mapping[str, Format], integer_names: Collection[str]) -> Array:
        total = np.zeros(len(self._cpus))
        for layer in self._layers:
            total += self._layer(layer, formats[layer.key])
            total += [costs.around(layer) for costs in self._cpus]
        for node in self._connectors:
            integer = name_of(node) in integer_names
            total += [costs.connector(node, integer) for costs in self._cpus]
        nodes = [
            *(layer.node for layer in self._layers if layer.kind != "table"),
            *self._connectors,
        ]
        return total + self._conversions([n for n in nodes if name_of(n) in integer_names])

    def _layer(self, layer: Layer, format: Format) -> Array:
        return np.array([costs.layer(layer, format) for costs in self._cpus])

    def _conversions(self, integer: Collection[ir.Node]) -> Array:
        """A linear layer reads integers and writes floats, and its own price has the Q."""
        linear = {node for node in integer if operator_of(node).layer == "linear"}
        crossing = conversions([node for node in integer if node not in linear], linear)
        return np.array([sum(map(costs.conversion, crossing)) for costs in self._cpus], float)


def _neighbours(layer: Layer) -> list[ir.Node]:
    """Its node, and each one that writes or reads one of its tensors."""
    nodes: list[ir.Node | None] = [layer.node]
    for value in (*activations(layer.node), *integer_results(layer.node)):
        nodes += [integer_maker(value), *value.consumers()]
    return [node for node in dict.fromkeys(nodes) if node is not None]
