"""The judge, the ranking of layers and mixed precision, each by itself on a small model."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from quantcli import Config
from quantcli.algorithms.rounder import Rounder
from quantcli.calibration.observe import Observe
from quantcli.calibration.samples import Samples
from quantcli.calibration.watched import watched_tensors
from quantcli.data.spill import SpilledBatch
from quantcli.data.split import numbered
from quantcli.evaluation.criteria import Criteria
from quantcli.evaluation.tasks.classification import Classification
from quantcli.evaluation.tasks.tensor import Tensor
from quantcli.graph.layers import find_layers
from quantcli.numerics.formats import INT8_TOKEN, INT8_WEIGHTS
from quantcli.planning.choices import left_alone
from quantcli.planning.planner import Planner
from quantcli.planning.timing import Timing
from quantcli.progress import silent
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.search.goal import Goal
from quantcli.search.judge import Judge, Judgement
from quantcli.search.mixed_precision import MixedPrecision
from quantcli.search.recipe import Recipe
from quantcli.search.sensitivity import rank_layers
from tests.graphs import as_proto, batches, build, prepared, run, sqnr, weight
from tests.search.test_search import fragile

RUNTIME = OnnxRuntime("model", threads=1)


def scaled(factor, last="Identity"):
    text = f"(float[n,8] x) => (float[n,8] y) {{ a = Mul(x, k) y = {last}(a) }}"
    return build(text, k=factor)


def judge_of(model, data=None, criteria=None):
    spilled = [SpilledBatch(batch) for batch in data or batches(model)]
    return Judge(prepared(model), spilled, RUNTIME, criteria or Criteria())


def test_the_judge_gives_noise_over_signal():
    judge = judge_of(scaled(1.0))
    near, far = (judged(judge, scaled(factor)) for factor in (1.01, 1.1))
    assert (near.loss, far.loss) == pytest.approx((1e-4, 1e-2), rel=0.05)
    assert far.is_worse_than(near) and not near.is_worse_than(far)


def test_the_judge_takes_probabilities_by_their_logits():
    model, task = scaled(1.0, "Softmax"), Classification(("y",), "", probabilities=True)
    judge = judge_of(model, criteria=Criteria(task))
    assert judged(judge, scaled(1.1, "Softmax")).loss == pytest.approx(0.01, rel=1e-3)


def judged(judge, model):
    session, count = RUNTIME.open(prepared(model)), len(judge.batches)
    return judge.of_outputs(lambda: (session.run(b.load()) for b in judge.batches), range(count))


def analyzed(source, passes=2, **sizes):
    model, config = prepared(source), Config(placement="all", threads=1)
    data, layers = batches(source, 8, **sizes), find_layers(model)
    names, samples = watched_tensors(model, layers, False), Samples(layers, 8, 1e9, 0)
    planner = Planner(
        model, Observe("model", config)(model, names, numbered(data), samples), config
    )
    judge = judge_of(source, data)
    start = judge.trial(Recipe(planner, Rounder(samples)))
    return start, judge, rank_layers(start, judge, passes, silent), data


@pytest.fixture(scope="module")
def ranked():
    return analyzed(fragile(), t=32)


def test_a_sensitivity_is_that_of_a_model_with_only_that_layer_quantized(ranked):
    (recipe, _), _, ranking, data = ranked
    for layer in ranking.losses:
        others = {x.key: left_alone("") for x in ranking.losses if x is not layer}
        alone = as_proto(replace(recipe, moves=others).build())
        assert ranking.sqnrs[layer] == pytest.approx(
            sqnr(run(fragile(), data), run(alone, data)), abs=0.1
        )


@pytest.mark.parametrize("format", [INT8_TOKEN, INT8_WEIGHTS])
def test_a_layers_loss_in_another_format_is_predicted_without_a_run(ranked, format):
    (recipe, _), judge, ranking, _ = ranked
    layer, moves = next(iter(ranking.losses)), {x.key: left_alone("") for x in ranking.losses}
    before = recipe.plan.layers[layer.key]
    after = recipe.planner.moved(before, layer, format, "")
    old, new = (
        judge.trial(replace(recipe, moves=moves | {layer.key: c})).judgement.loss
        for c in (before, after)
    )
    assert ranking.loss(layer, after) / ranking.losses[layer] == pytest.approx(new / old, rel=0.4)


def test_groups_find_the_worst_of_many_layers_in_few_runs(monkeypatch):
    monkeypatch.setattr("quantcli.search.probes._ALWAYS_AFFORDABLE", 0)
    monkeypatch.setattr("quantcli.search.probes._OPENING_A_NODE", 0)
    monkeypatch.setattr("quantcli.search.probes._OPENING_A_WEIGHT", 0)
    blocks = " ".join(
        f"[m{i}] a{i} = MatMul(h{i}, w{i}) h{i + 1} = Add(h{i}, a{i})" for i in range(36)
    )
    weights = {
        f"w{i}": weight(16, 16, seed=i) * np.float32(2 if i == 20 else 0.1) for i in range(36)
    }
    _, _, ranking, _ = analyzed(
        build(f"(float[n,16] h0) => (float[n,16] h36) {{{blocks}}}", **weights), passes=1, n=32
    )
    assert max(ranking.losses, key=ranking.losses.get).name == "m20"
    assert len(ranking.sqnrs) < 18


def allocated(ranked, task=None, **gates):
    start, judge, ranking, _ = ranked
    config = Config(placement="all", **gates)
    mixer = MixedPrecision(start, ranking, Goal(config, config, task or Tensor()))
    return SimpleNamespace(**mixer.run(judge, silent)._asdict(), trial=mixer.best)


@pytest.mark.parametrize(("gate", "raised"), [(-9, set()), (20, {"weak"})])
def test_the_allocator_raises_what_the_gate_needs(ranked, gate, raised):
    allocation, data = allocated(ranked, min_sqnr=gate), ranked[3]
    assert set(allocation.trial.recipe.moves) == raised and not allocation.out_of_reach
    assert sqnr(run(fragile(), data), run(as_proto(allocation.trial.recipe.build()), data)) > gate


def test_the_allocator_says_when_a_gate_is_out_of_reach(ranked):
    assert allocated(ranked, min_sqnr=150).out_of_reach


@pytest.mark.parametrize(
    ("gate", "detail"),
    [
        (-9, "no layer needed more precision, or was worth its cost"),
        (20, "1 layer(s) raised in precision, to meet --min-sqnr"),
        (150, "4 layer(s) raised in precision, to meet --min-sqnr, which is out of reach"),
    ],
)
def test_the_step_says_why_layers_were_raised(ranked, gate, detail):
    assert allocated(ranked, min_sqnr=gate).detail == detail


@pytest.mark.parametrize("has_vnni", [False, True])
def test_a_speedup_is_predicted_for_this_machines_kind_of_cpu(ranked, monkeypatch, has_vnni):
    monkeypatch.setattr("quantcli.runtimes.ort._cpu_saturates", lambda: not has_vnni)
    recipe = ranked[0].recipe
    timing = Timing(recipe.planner)
    speedups = timing.in_float() / timing.of(recipe.plan)
    by_kind = dict(zip((x.has_vnni for x in recipe.planner.cost_tables), speedups, strict=True))
    assert by_kind[True] != by_kind[False]
    assert allocated(ranked, min_sqnr=20).frontier[0]["speedup"] == by_kind[has_vnni]


def two_branches():
    """Both layers add about as much noise, and one costs sixteen times as much to raise."""
    text = """(float[n,256] x) => (float[n,256] y) {
        [large] a = MatMul(x, w)
        part = Slice(x, start, stop, axis) [small] b = MatMul(part, v) y = Add(a, b)
    }"""
    return build(text, w=(256, 256), v=(16, 256), start=[0], stop=[16], axis=[1])


def test_the_cheaper_of_two_like_layers_is_raised_and_limits_hold():
    ranked = analyzed(two_branches(), n=256)
    gate = ranked[0].judgement.quality["sqnr"] - 0.5
    allocation = allocated(ranked, min_sqnr=gate)
    assert set(allocation.trial.recipe.moves) == {"small"}
    (chosen,) = (point for point in allocation.frontier if point["chosen"])
    assert allocation.frontier[0]["score"] < chosen["score"] < allocation.frontier[-1]["score"]
    fast = allocated(ranked, min_sqnr=150, min_speedup=chosen["speedup"] * 0.9).trial.recipe
    small = allocated(ranked, min_sqnr=150, max_size=0.15).trial.recipe
    assert fast.plan.layers["large"].format.ranges
    assert (
        small.plan.layers["large"].format.integer and as_proto(small.build()).ByteSize() < 150_000
    )


def test_a_probe_holds_the_noise_of_the_activation_that_follows_a_convolution():
    model = build(
        """(float[1,16,8,8] x) => (float[1,16,8,8] y) {
            a = Conv(x, v) s = Sigmoid(a) b = Mul(a, s) y = Conv(b, w) }""",
        v=weight(16, 16, 1, 1),
        w=weight(16, 16, 1, 1) / 2,
    )
    graph, config = prepared(model), Config(placement="all")
    layers = find_layers(graph)
    names = watched_tensors(graph, layers, False)
    planner = Planner(
        graph, Observe("model", config)(graph, names, numbered(batches(model))), config
    )
    first, second = (planner.alone(layer, planner.plan(), {}).wiring for layer in planner.layers)
    assert (first.written, second.written) == ({"a", "s", "b"}, {"y"})


def test_one_unlucky_batch_does_not_make_a_step_clearly_worse():
    def of(*noises):
        return Judgement({}, sum(noises), None, True, noises)

    before, unlucky = of(*[1.0] * 8), of(*[0.7] * 7, 30)
    assert unlucky.is_worse_than(before) and not unlucky.is_clearly_worse_than(before)
    assert of(*[1.3] * 8).is_clearly_worse_than(before)
    assert of(*[0.7] * 7, 300).is_clearly_worse_than(before)


class Exacting(Tensor):
    good = 99.999


def test_short_of_good_the_loud_layers_are_raised_and_the_quiet_ones_keep_their_speed():
    layers = " ".join(f"[layer{i}] a{i} = MatMul(x, w{i})" for i in range(12))
    total = f"y = Sum({', '.join(f'a{i}' for i in range(12))})"
    weights = {
        f"w{i}": weight(256, 256, seed=i) * np.float32(30 if i in (3, 8) else 1) for i in range(12)
    }
    model = build(f"(float[n,256] x) => (float[n,256] y) {{{layers} {total}}}", **weights)
    allocation = allocated(analyzed(model, n=256), Exacting())
    assert allocation.detail.endswith("out of reach at a fair price")
    formats = {key: choice.format for key, choice in allocation.trial.recipe.moves.items()}
    in_float = {key for key, format in formats.items() if format is INT8_WEIGHTS or format.is_float}
    assert in_float == {"layer3", "layer8"}


@pytest.mark.parametrize(("t", "clear"), [(2.5, False), (2.7, True)])
def test_a_loss_is_clear_from_one_chance_in_a_hundred(t, clear):
    """Tables give 2.602 for that chance with 15 degrees of freedom."""
    changes = 0.3 * (np.tile([-1, 1], 8) + t / 15**0.5)
    noises = 1.1 * np.exp(changes) - 0.1  # a tenth of the mean noise is added to both
    before, after = (Judgement({}, sum(x), None, True, x) for x in ([1.0] * 16, noises))
    assert after.is_worse_than(before) and after.is_clearly_worse_than(before) == clear
