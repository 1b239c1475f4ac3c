import numpy as np
import pytest

from quantcli.algorithms.rounder import Rounder
from quantcli.calibration.observe import Observe
from quantcli.calibration.samples import Samples
from quantcli.calibration.watched import watched_tensors
from quantcli.config import Config, Rule
from quantcli.data.split import numbered
from quantcli.graph.layers import find_layers
from quantcli.planning.planner import Planner
from quantcli.search.recipe import Recipe
from quantcli.search.rewrites import centred, equalized
from tests.graphs import as_proto, batches, build, on_integers, operators, prepared, run, sqnr

OFFSETS = np.float32([40, 0, 0, -25, 0, 0, 0, 0])
GAINS = np.float32([9, 1, 1, 1, 1, 1, 1, 1])
READ = "[reader] m = MatMul(a, w1) h = Add(m, b1)"
BRANCH = "r = Relu(h) [branch] d = MatMul(r, w2) e = Add(d, b2)"


def normalized(body, offsets=OFFSETS, rank="n,t,8"):
    text = f"(float[{rank}] x) => (float[{rank}] y) {{a = LayerNormalization(x, g, o) {body}}}"
    return build(text, g=GAINS, o=offsets, w1=(8, 8), w2=(8, 8), b1=(8,), b2=(8,))


def recipe_of(model, data, **settings):
    config = Config(placement="all", threads=1, **settings)
    graph = prepared(model)
    layers = find_layers(graph)
    samples = Samples(layers, len(data), limit=1e9, seed=0)
    names = watched_tensors(graph, layers, every_operator=False)
    statistics = Observe("model", config)(graph, names, numbered(data), samples)
    return Recipe(Planner(graph, statistics, config), Rounder(samples))


CENTRABLE = {
    "one reader": normalized(f"{READ} y = Tanh(h)"),
    "two readers": normalized(f"{READ} d = MatMul(a, w2) e = Add(d, b2) y = Mul(h, e)"),
    "a residual sum": normalized(f"{READ} {BRANCH} y = Add(e, a)"),
    "a reader that is the branch": normalized(f"{READ} y = Add(a, h)"),
    "a Gemm with no bias": normalized("y = Gemm<transB=1>(a, w1)", rank="n,8"),
}


@pytest.mark.parametrize("name", CENTRABLE)
def test_the_float_model_is_unchanged_and_has_no_new_node(name):
    model = CENTRABLE[name]
    before = recipe_of(model, batches(model, 8))
    shifted = as_proto(centred(before).planner.model)
    others = batches(model, seed=1)
    assert sqnr(run(model, others), run(shifted, others)) > 90
    assert operators(shifted) == operators(as_proto(before.planner.model))


@pytest.mark.parametrize(
    "model",
    [
        normalized("y = MatMul(a, w1)"),
        normalized(f"{READ} y = Mul(h, a)"),
        normalized(f"{READ} s = Add(a, x) y = Mul(h, s)"),
        normalized(f"{READ} {BRANCH} s = Add(e, a) y = Mul(s, e)"),
        normalized(f"{READ} y = Tanh(h)", offsets=np.zeros(8, np.float32)),
    ],
    ids=["no bias", "another reader", "a sum with no layer", "a branch read twice", "no offsets"],
)
def test_a_tensor_is_left_alone_unless_biases_can_hide_its_shift(model):
    assert centred(recipe_of(model, batches(model, 32, t=32))) is None


def test_a_range_that_a_rule_sets_keeps_its_tensor():
    model = CENTRABLE["one reader"]
    rules = [Rule(pattern="reader", range=(-70, 70))]
    assert centred(recipe_of(model, batches(model), rules=rules)) is None


@pytest.mark.parametrize("then_equalized", [False, True])
def test_statistics_and_rows_are_those_that_the_new_graph_gives(then_equalized):
    model = CENTRABLE["one reader"]
    data = batches(model, 8)
    before = recipe_of(model, data)
    after = centred(before)
    if then_equalized:
        after, groups = equalized(after, before.planner.statistics)
        assert groups == 1
    (layer,) = after.planner.layers
    name = layer.input.name
    assert after.source_of(name) == "a" != name

    samples = Samples([layer], len(data), limit=1e9, seed=0)
    seen = Observe("model", Config())(after.planner.model, [name], numbered(data), samples)[name]
    derived = after.planner.statistics[name].channels
    np.testing.assert_allclose(derived.table(), seen.channels.table(), rtol=1e-3, atol=1e-2)
    np.testing.assert_allclose(derived.low, -derived.high, rtol=1e-4)
    assert sqnr([[samples.rows(layer)]], [[after.rounder.samples.rows(layer)]]) > 25


def test_a_default_search_keeps_it_where_offsets_take_the_range():
    model = normalized(f"{READ} y = Relu(h)", offsets=5 * OFFSETS)
    data = batches(model, 24, t=32)
    others = ["equalization", "guard", "gptq", "clipping"]
    kept = on_integers(model, data, effort="balanced", without=others)
    left_out = on_integers(model, data, effort="balanced", without=["centring", *others])
    assert kept.sqnr() > left_out.sqnr() + 10
