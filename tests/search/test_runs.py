"""Convolutions that leave the integers together share their conversions, and what they gain."""

import pytest

from quantcli import Config
from quantcli.calibration.observe import Observe
from quantcli.calibration.watched import watched_tensors
from quantcli.graph.layers import find_layers
from quantcli.numerics.formats import INT8_WEIGHTS
from quantcli.planning.planner import Planner
from quantcli.search.recipe import Recipe
from quantcli.search.runs import shares_of_runs
from tests.graphs import batches, build, prepared


@pytest.fixture
def planner():
    """Of six convolutions in a row."""
    body = " ".join(f"[c{i}] t{i + 1} = Conv <pads = [1,1,1,1]> (t{i}, w{i})" for i in range(6))
    weights = {f"w{i}": (32, 32, 3, 3) for i in range(6)}
    source = build(f"(float[1,32,32,32] t0) => (float[1,32,32,32] t6) {{ {body} }}", **weights)
    model, config = prepared(source), Config(threads=1)
    names = watched_tensors(model, find_layers(model), False)
    tensors = Observe("model", config)(model, names, [(0, "", batches(source)[0])])
    return Planner(model, tensors, config)


def test_a_run_costs_what_a_new_plan_says_and_less_than_its_layers_alone(planner):
    plan, run = planner.plan(), planner.layers[2:4]
    losses = {layer: 100.0 if layer in run else 1.0 for layer in planner.layers}
    shares = shares_of_runs(Recipe(planner), losses, {layer: {} for layer in losses})
    moves = {x.key: planner.moved(plan.layers[x.key], x, INT8_WEIGHTS, "") for x in run}
    together = sum(shares[layer].time for layer in run)
    assert together == pytest.approx(planner.plan(moves).cost - plan.cost)
    assert together < 0.9 * sum(planner.added_cost(plan, x, moves[x.key]) for x in run)


def test_a_noisy_feature_map_takes_both_its_writer_and_its_reader_off_the_integers(planner):
    writer, reader = planner.layers[2:4]
    losses = {layer: 100.0 if layer is reader else 1.0 for layer in planner.layers}
    maps = {layer: {reader.input: 90.0} if layer is reader else {} for layer in losses}
    shares = shares_of_runs(Recipe(planner), losses, maps)
    assert shares[reader].run == (writer, reader)
    assert shares[writer].unrounded + shares[reader].unrounded == pytest.approx(90)


def test_a_convolution_raised_alone_gets_no_credit_for_maps_that_stay_rounded(planner):
    lone = planner.layers[2]
    losses = {layer: 1000.0 if layer is lone else 1.0 for layer in planner.layers}
    maps = {layer: {lone.input: 1.0} if layer is lone else {} for layer in losses}
    share = shares_of_runs(Recipe(planner), losses, maps)[lone]
    assert (share.run, share.unrounded) == ((lone,), 0)
