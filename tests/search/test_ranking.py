"""Which probes are made, what they cost, and each layer's own noise."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from quantcli import Config
from quantcli.algorithms.rounder import Rounder
from quantcli.calibration.observe import Observe
from quantcli.calibration.watched import watched_tensors
from quantcli.data.split import DataSplit
from quantcli.graph.layers import find_layers
from quantcli.numerics.formats import FORMATS
from quantcli.planning.planner import Planner
from quantcli.progress import silent
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.search import sensitivity
from quantcli.search.judge import Trial
from quantcli.search.noise import LocalNoise, local_noise
from quantcli.search.probes import Prober
from quantcli.search.recipe import Recipe
from quantcli.search.sensitivity import by_depth, by_role, probe_variance, rank_layers
from quantcli.search.study import study
from tests.graphs import batches, build, prepared, weight
from tests.search.tables import judged
from tests.search.test_measure import recipe_of


@pytest.fixture(scope="module")
def recipe():
    """Of six blocks, each with a query, a key, an output and a layer that widens."""
    body = " ".join(
        f"[q{i}] a{i} = MatMul(h{i}, w) [k{i}] b{i} = MatMul(h{i}, w) c{i} = Mul(a{i}, b{i})"
        f" [o{i}] d{i} = MatMul(c{i}, w) [wide{i}] e{i} = MatMul(d{i}, v)"
        f" h{i + 1} = Slice(e{i}, start, stop, axis)"
        for i in range(6)
    )
    weights = {"w": weight(8, 8) / 2, "v": (8, 16), "start": [0], "stop": [8], "axis": [1]}
    source = build(f"(float[4,8] h0) => (float[4,8] h6) {{ {body} }}", **weights)
    return recipe_of(source, placement="all")


def names(groups):
    return [" ".join(layer.name for layer in group) for group in groups]


def test_layers_are_grouped_by_depth_and_by_their_place_in_a_block(recipe):
    layers = recipe.planner.layers
    assert names(by_depth(layers)) == [f"q{i} k{i} o{i} wide{i}" for i in range(6)]
    assert by_depth([]) == []
    own = {layer: 2 if layer.name[0] == "o" else 1 for layer in layers[:11]}
    assert names(by_role(own)) == ["o0 o1 o2", "q0 q1 q2", "k0 k1 k2"]


def test_layers_of_one_shape_share_a_role_at_any_width():
    body = " ".join(f"[l{i}] t{i + 1} = MatMul(t{i}, w{i})" for i in range(3))
    weights = {f"w{i}": (8 << i, 16 << i) for i in range(3)}
    layers = find_layers(
        prepared(build(f"(float[4,8] t0) => (float[] t3) {{ {body} }}", **weights))
    )
    assert names(by_role(dict.fromkeys(layers, 1))) == ["l0 l1 l2"]


def test_a_probes_variance_is_what_the_batches_disagree_on():
    assert probe_variance([[1, 10], [5, 50]]) == 0.001
    # With a tenth of the mean added, each log is 0.99 or 0.01 from the batch's mean.
    assert probe_variance([[9, 1], [1, 9]]) == pytest.approx(np.log(9.5 / 1.5) ** 2 / 4)
    for unknown in ([], [[1, 2]], [[1], [2]], [[1, 2], [np.inf, 1]]):
        assert probe_variance(unknown) == 0.5


@pytest.mark.parametrize(
    ("budget", "groups", "singles"), [(24, 0, 24), (23, 10, 13), (12, 10, 3), (1, 10, 1)]
)
def test_layers_are_probed_alone_as_far_as_the_budget_goes(
    recipe, monkeypatch, budget, groups, singles
):
    found = {}

    def probe(group):
        loss = sum(50 if layer.name == "k4" else 1 for layer in group)
        found[group] = judged(loss, sqnr=-loss)

    prober = SimpleNamespace(budget=budget, cost=lambda group: 1, probe=probe, judgements=found)
    monkeypatch.setattr(sensitivity, "Prober", lambda *_: prober)
    ranking = rank_layers(Trial(recipe, judged(146)), None, 1, silent)
    assert (len(found) - singles, len(ranking.sqnrs)) == (groups, singles)
    worst = max(ranking.losses, key=ranking.losses.get)
    assert (worst.name, ranking.sqnrs[worst]) == ("k4", -50)
    assert ranking.losses[worst] == pytest.approx(100, rel=0.05)
    assert ranking.shares(recipe.plan.layers)["k4"] == pytest.approx(50 / 73, rel=0.05)


def prober_of(recipe, monkeypatch, a_layer, passes, count=64):
    monkeypatch.setattr(recipe.planner.costs, "products", lambda layer: a_layer)
    runtime = OnnxRuntime("model", threads=1)
    judge = SimpleNamespace(runtime=runtime, as_judged=lambda model: model, batches=[0] * count)
    trial = Trial(recipe, judged(1, noises=np.arange(count)))
    return Prober(trial, judge, recipe.planner.layers, passes)


def test_a_probe_costs_the_run_from_its_segment_on_and_the_opening_of_that(recipe, monkeypatch):
    prober = prober_of(recipe, monkeypatch, 1e9, passes=2)
    first, *_, last = recipe.planner.layers
    assert prober.budget == 2 * 64 * 24e9
    assert prober.batches == list(range(63, 63 - 9, -1))  # 13 runs probe every layer alone
    opening = prober.cost((last,)) - 9 * 2e9
    assert divmod(opening, 1e7) == (3, 300 * 192)  # its segment's nodes and weights
    assert prober.cost((first, last)) / 9 == pytest.approx(24e9, rel=0.01)


def test_a_cheap_model_is_probed_on_every_batch_and_a_dear_one_on_at_least_one(recipe, monkeypatch):
    cheap = prober_of(recipe, monkeypatch, 1e3, passes=2)
    assert (cheap.budget, len(cheap.batches)) == (4e10, 64)
    assert len(prober_of(recipe, monkeypatch, 1e12, passes=1, count=4).batches) == 1


def studied(source, data, judges_more=False, saved=None, **settings):
    model = prepared(source)
    config = Config(placement="all", threads=1, **settings)
    split = DataSplit(0, 1e9)
    names = watched_tensors(model, find_layers(model), False)
    observe = Observe("model", config)
    found = study(
        model, names, split.passing(data), split, saved, observe, config, judges_more, silent
    )
    return found, Recipe(Planner(model, found.tensors, config), Rounder(found.samples))


LINEAR = build("(float[n,32] x) => (float[n,200] y) { y = MatMul(x, w) }", w=(32, 200))


@pytest.mark.parametrize(
    ("count", "judges_more", "shares"),
    [
        (3, False, (3, 0, 1, 2)),
        (4, False, (1, 3, 1, 2)),
        (30, False, (8, 22, 6, 16)),
        (30, True, (10, 20, 5, 15)),
        (60, False, (10, 50, 13, 16)),
    ],
)
def test_the_kept_batches_are_shared_between_judging_and_fitting(count, judges_more, shares):
    found, _ = studied(LINEAR, batches(LINEAR, count), judges_more)
    fitted = found.fit_statistics["x"].batches
    assert (len(found.judged), len(found.sampled), fitted, len(found.others)) == shares
    assert found.tensors["x"].batches == count


def test_a_layers_noise_in_each_format_is_that_of_its_steps():
    """Inputs are even on [-1, 1], but one row in 64 is eight times as large."""
    rng = np.random.default_rng(0)
    loud = np.where(np.arange(128) % 64, 1, 8)[:, None]
    data = [{"x": np.float32(rng.uniform(-1, 1, (128, 32)) * loud)} for _ in range(3)]
    _, recipe = studied(LINEAR, data)
    (layer,) = recipe.planner.layers
    noise = local_noise(recipe, layer)
    power = np.mean(loud**2) / 3
    assert noise.maps == {layer.input: pytest.approx((16 / 255) ** 2 / 12 / power, rel=0.25)}
    assert noise.dynamic == pytest.approx(noise.maps[layer.input], rel=0.2)
    assert noise.per_token == pytest.approx((2 / 255) ** 2 / 12 * 3, rel=0.25)
    matrix = layer.matrix()
    error = matrix - recipe.rounder.weight(layer, noise.choice, None).values()
    assert noise.weight == pytest.approx(np.mean(error**2) / np.mean(matrix**2), rel=0.2)


def test_a_convolutions_result_adds_a_twelfth_of_its_steps_square():
    source = build("(float[1,8,16,16] x) => (float[] y) { y = Conv(x, w) }", w=(8, 8, 1, 1))
    _, recipe = studied(source, batches(source, 3))
    (layer,) = recipe.planner.layers
    signal = np.sum(layer.matrix() ** 2) / 8
    wanted = recipe.plan.scales["y"].affine.scale ** 2 / 12 / signal
    assert local_noise(recipe, layer).maps[layer.output] == pytest.approx(wanted, rel=0.15)


def test_each_further_bit_leaves_a_quarter_of_a_weights_noise(recipe):
    layer = recipe.planner.layers[0]
    assert local_noise(recipe, layer).total == 4.0**-8  # it has no sampled rows
    choice = replace(recipe.plan.layers[layer.key], format=FORMATS["int4"])
    noise = LocalNoise(choice, 256.0)
    found = [
        noise.at(replace(choice, format=FORMATS[x])) for x in ("int8-block", "fp16", "float32")
    ]
    assert found == [1, pytest.approx(2.0**-22 / 6, rel=0.1), 0]


def test_where_layers_cannot_all_be_probed_the_batches_grow_with_the_root_of_the_budget(
    recipe, monkeypatch
):
    monkeypatch.setattr(Prober, "_work", lambda *_: (1e15, 0))
    assert len(prober_of(recipe, monkeypatch, 1e9, passes=2).batches) == 2
    assert len(prober_of(recipe, monkeypatch, 1e9, passes=8).batches) == 4


def test_groups_are_not_probed_where_they_cost_half_as_much_as_every_layer(recipe, monkeypatch):
    found = {}
    prober = SimpleNamespace(
        budget=1,
        cost=lambda group: 1 if len(group) == 1 else 1.3,
        probe=lambda group: found.setdefault(group, judged(1)),
        judgements=found,
    )
    monkeypatch.setattr(sensitivity, "Prober", lambda *_: prober)
    rank_layers(Trial(recipe, judged(24)), None, 1, silent)
    assert [len(group) for group in found] == [1] * 24
