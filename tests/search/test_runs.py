"""Convolutions that leave the integers together share the price of their conversions."""

import pytest

from quantcli import Config
from quantcli.calibration.observe import Observe
from quantcli.calibration.watched import watched_tensors
from quantcli.graph.layers import find_layers
from quantcli.numerics.formats import INT8_WEIGHTS
from quantcli.planning.planner import Planner
from quantcli.search.recipe import Recipe
from quantcli.search.runs import shared_times
from tests.graphs import batches, build, prepared


def test_a_run_costs_what_a_new_plan_says_and_less_than_its_layers_alone():
    body = " ".join(f"[c{i}] t{i + 1} = Conv <pads = [1,1,1,1]> (t{i}, w{i})" for i in range(6))
    weights = {f"w{i}": (32, 32, 3, 3) for i in range(6)}
    source = build(f"(float[1,32,32,32] t0) => (float[1,32,32,32] t6) {{ {body} }}", **weights)
    model, config = prepared(source), Config(threads=1)
    names = watched_tensors(model, find_layers(model), False)
    tensors = Observe("model", config)(model, names, [(0, "", batches(source)[0])])
    planner = Planner(model, tensors, config)
    plan, run = planner.plan(), planner.layers[2:4]
    losses = {layer: 100.0 if layer in run else 1.0 for layer in planner.layers}
    times = shared_times(Recipe(planner), losses)
    moves = {x.key: planner.moved(plan.layers[x.key], x, INT8_WEIGHTS, "") for x in run}
    together = sum(times[layer] for layer in run)
    assert together == pytest.approx(planner.plan(moves).cost - plan.cost)
    assert together < 0.9 * sum(planner.added_cost(plan, x, moves[x.key]) for x in run)
