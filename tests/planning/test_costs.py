"""Prices by hand-worked cases, and what each target predicts from them."""

from dataclasses import replace

import pytest

from quantcli.numerics.formats import FORMATS
from quantcli.planning.costs import Costs
from quantcli.planning.prices import mean_prices
from quantcli.planning.targets.ort_prices import AVX2
from quantcli.planning.timing import Timing
from tests.graphs import batches, build, quantized
from tests.search.test_measure import recipe_of

LINEAR = build("(float[100,64] x) => (float[] y) { y = MatMul(x, w) }", w=(64, 32))


def convolution(channels, outputs, groups=1):
    nodes = f"y = Conv <group = {groups}, pads = [1,1,1,1]> (x, w)"
    shape = (outputs, channels // groups, 3, 3)
    return build(f"(float[1,{channels},10,10] x) => (float[] y) {{ {nodes} }}", w=shape)


@pytest.mark.parametrize(
    ("model", "format", "cost"),
    [
        (LINEAR, "float32", 204_800),
        (LINEAR, "int8", 102_400 + 6400 * 4 + 20_000),
        (LINEAR, "int8-dynamic", 102_400 + 6400 * 8 + 20_000),
        (LINEAR, "int8-token", 102_400 + 6400 * 32 + 3200 * 24 + 100_000),
        (convolution(8, 24), "float32", 172_800 + 3200 * 4),
        (convolution(8, 24), "int8", (86_400 + 2400 * 8) * 32 / 24),
        (convolution(16, 16, 16), "float32", 14_400 * 2 + 3200 * 4),
        (convolution(16, 16, 16), "int8", 14_400 * 2.2 + 1600 * 8),
        (convolution(3, 16), "float32", 43_200 * 2.2 + 1900 * 4),
        (convolution(3, 16), "int8", 21_600 + 1600 * 8 + 900 * 65),
    ],
)
def test_a_layers_cost_on_avx2(model, format, cost):
    planner = recipe_of(model).planner
    costs = Costs(planner.statistics, AVX2.prices)
    assert costs.layer(planner.layers[0], FORMATS[format]) == pytest.approx(cost)


def test_placement_weighs_both_cpus_alike():
    doubled = replace(AVX2, prices=replace(AVX2.prices, convert=2 * AVX2.prices.convert))
    assert mean_prices([AVX2, doubled]).convert == 1.5 * AVX2.prices.convert


def test_a_wide_layer_gains_more_with_vnni():
    recipe = recipe_of(build("(float[64,768] x) => (float[] y) { y = MatMul(x, w) }", w=(768, 768)))
    timing = Timing(recipe.planner)
    avx2, vnni = timing.in_float() / timing.of(recipe.plan)
    assert 1.5 < avx2 < 2 < vnni < 3.5


@pytest.mark.parametrize(("target", "predicts"), [("ort-cpu", True), ("tensorrt", False)])
def test_only_a_target_with_a_table_predicts_a_speed(target, predicts):
    frontier = quantized(LINEAR, batches(LINEAR), target=target).report["frontier"]
    assert {point["speedup"] is not None for point in frontier} == {predicts}
