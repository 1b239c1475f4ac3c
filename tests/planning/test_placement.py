import itertools
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from quantcli import Config
from quantcli.calibration.observe import Observe
from quantcli.calibration.watched import watched_tensors
from quantcli.graph.layers import find_layers
from quantcli.numerics.formats import FORMATS
from quantcli.planning import placement
from quantcli.planning.placement import place
from quantcli.planning.planner import Planner
from quantcli.planning.timing import Timing
from tests.graphs import batches, build, on_integers, prepared


def random_graph(rng):
    """Six nodes that may go on integers, and one that may not."""
    names, lines = ["x"], []
    for index, op in enumerate(rng.permutation(["Conv"] * 3 + ["Add"] * 3 + ["Tanh"])):
        first, second = names[-1], rng.choice(names)
        inputs = {"Conv": f"{second}, w", "Add": f"{first}, {second}", "Tanh": first}[op]
        lines.append(f"t{index} = {op}({inputs})")
        names.append(f"t{index}")
    ends = ", ".join(f"float[] {n}" for n in names if not any(n in x[4:] for x in lines))
    return prepared(build(f"(float[] x) => ({ends}) {{ {' '.join(lines)} }}", w=(2, 2, 1, 1)))


def price_of(integer, graph, prices, conversions):
    """A float tensor is quantized once; an integer one is dequantized for each float reader."""
    total = sum(price[node in integer] for node, price in prices.items())
    for value in (*graph.inputs, *(node.outputs[0] for node in graph)):
        readers = [reader in integer for reader in value.consumers()]
        if value.producer() in integer:
            total += conversions[value.name] * (readers.count(False) + value.is_graph_output())
        else:
            total += conversions[value.name] * any(readers)
    return total


@pytest.mark.parametrize("seed", range(25))
def test_the_cut_is_the_cheapest_of_all_placements(seed):
    rng = np.random.default_rng(seed)
    graph = random_graph(rng).graph
    prices = {n: (rng.uniform(0, 14), rng.uniform(0, 10)) for n in graph if n.op_type != "Tanh"}
    if seed % 3 == 0:
        prices[next(iter(prices))] = math.inf, 5
    conversions = {name: rng.uniform(0, 4) for name in ("x", *(f"t{i}" for i in range(7)))}
    costs = SimpleNamespace(conversion=lambda value: conversions[value.name])
    integer = place(prices, (), costs)
    crossing = placement.conversions(list(integer), ())
    price = sum(conversions[value.name] for value in crossing)
    price += sum(sides[node in integer] for node, sides in prices.items())
    sides = itertools.product([False, True], repeat=len(prices))
    cheapest = min(
        price_of(set(itertools.compress(prices, side)), graph, prices, conversions)
        for side in sides
    )
    assert price == pytest.approx(cheapest)
    assert price_of(integer, graph, prices, conversions) == pytest.approx(cheapest)


@pytest.mark.parametrize(("channels", "precision"), [(2, "int8-weights"), (128, "int8")])
def test_only_a_layer_with_enough_work_pays_for_its_conversions(channels, precision):
    text = f"(float[1,{channels},8,8] x) => (float[] y) {{ [layer] y = Conv(x, w) }}"
    result = on_integers(build(text, w=(channels, channels, 3, 3)), placement="auto")
    assert result.precisions == {"layer": precision}
    assert result.kernels["QLinearConv"] == (precision == "int8")
    assert result.sqnr() > 25


@pytest.mark.parametrize("already_raised", ["", "b", "ac"])
def test_the_local_price_of_a_move_is_the_change_in_the_whole_models(already_raised):
    body = (
        "[a] p = Conv(x, w) q = Relu(p) [b] r = Conv(q, w) s = Sigmoid(r) t = Mul(r, s)"
        " u = Add(t, q) [c] v = Conv(u, w) k = Relu(v) [d] l = Conv(k, w) g = GlobalAveragePool(l)"
        " f = Flatten(g) [e] y = Gemm(f, m)"
    )
    source = build(f"(float[1,8,9,9] x) => (float[] y) {{ {body} }}", w=(8, 8, 1, 1), m=(8, 8))
    model, config = prepared(source), Config(placement="all", threads=1)
    names = watched_tensors(model, find_layers(model), False)
    data = [(0, "digest", *batches(source, 1))]
    planner = Planner(model, Observe("model", config)(model, names, data), config)
    first = planner.plan().layers

    def move(layer, name):
        return planner.moved(first[layer.key], layer, FORMATS[name], "moved")

    moves = {x.key: move(x, "int8-weights") for x in planner.layers if x.key in already_raised}
    plan = planner.plan(moves)
    timing = Timing(planner)
    for layer, name in itertools.product(planner.layers, ["int8-token", "float32"]):
        choice = move(layer, name)
        others = plan.integer_nodes - {layer.name}
        moved = replace(plan, layers={**plan.layers, layer.key: choice}, integer_nodes=others)
        added = timing.added(plan, layer, choice.format)
        assert added == pytest.approx(timing.of(moved) - timing.of(plan), abs=1e-3)
