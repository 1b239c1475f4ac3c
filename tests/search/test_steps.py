"""What each step proposes, before any judge has seen it."""

from dataclasses import replace

import numpy as np
import pytest

from quantcli import Rule
from quantcli.algorithms.equalization import equalize
from quantcli.algorithms.equalization.strength import Noise
from quantcli.progress import silent
from quantcli.search import task_ranges
from quantcli.search.steps import STEPS
from tests.algorithms.test_centring import CENTRABLE
from tests.algorithms.test_residuals import TEXT as RESIDUAL
from tests.graphs import batches, build, weight
from tests.search.test_ranking import studied
from tests.search.test_unsmoothing import with_last_layer_in

TWO_LAYERS = build(
    """(float[n,16] x) => (float[n,16] y) {
        [first] a = MatMul(x, w) h = Tanh(a) [second] y = MatMul(h, v) }""",
    w=(16, 16),
    v=(16, 16),
)
WITH_A_RESIDUAL = build(RESIDUAL, w=(16, 16, 1, 1), v=(16, 16, 1, 1), b=np.float32([-60] * 16))
WITH_A_SILU = build(
    """(float[n,16,8,8] x) => (float[] y) {
        a = Conv(x, w) g = Sigmoid(a) s = Mul(a, g) y = Conv(s, w) }""",
    w=(16, 16, 3, 3),
)


def proposed(step, model, count=16, **settings):
    study, recipe = studied(model, batches(model, count), **settings)
    return STEPS[step](recipe, study, silent)


@pytest.mark.parametrize("step", ["clipping", "task-ranges"])
@pytest.mark.parametrize(
    ("rule", "tensors"),
    [
        (None, {"x", "h"}),
        (Rule(pattern="^second$", method="minmax"), {"x"}),
        (Rule(pattern="^first$", precision="int8-dynamic"), {"h"}),
    ],
)
def test_a_range_is_searched_unless_a_rule_sets_it_or_the_layer_has_none(step, rule, tensors):
    proposal = proposed(step, TWO_LAYERS, rules=[rule] if rule else [])
    assert proposal.recipe.clips.keys() == tensors
    assert not (proposal.trusted or proposal.repeats)


@pytest.mark.parametrize("settings", [{"target": "qnn"}, {"mode": "dynamic"}])
@pytest.mark.parametrize(
    ("step", "model"),
    [
        ("centring", CENTRABLE["one reader"]),
        ("clipping", WITH_A_SILU),
        ("extremes", WITH_A_SILU),
        ("task-ranges", WITH_A_SILU),
    ],
)
def test_steps_for_calibrated_8_bit_ranges_leave_other_activations_alone(step, model, settings):
    assert proposed(step, model).recipe
    assert proposed(step, model, **settings) is None


def test_a_branch_gets_the_range_of_what_its_relu_lets_through():
    study, recipe = studied(WITH_A_RESIDUAL, batches(WITH_A_RESIDUAL, 16))
    low, high = STEPS["clipping"](recipe, study, silent).recipe.clips["branch"]
    assert -study.tensors["skip"].span[1] <= low < 0
    assert high <= study.tensors["branch"].span[1]


def test_extremes_are_kept_a_quarter_at_a_time_from_the_end():
    body = " ".join(f"t{i + 1} = Conv(t{i}, w)" for i in range(39))
    eye = np.eye(4, dtype=np.float32)[..., None, None]
    model = build(f"(float[n,4,2,2] t0) => (float[] t39) {{ {body} }}", w=eye)
    study, recipe = studied(model, batches(model))
    counts = []
    while proposal := STEPS["extremes"](recipe, study, silent):
        recipe = proposal.recipe
        counts.append(len(recipe.clips))
        assert proposal.detail.startswith(f"{counts[-1]} of 40 ")
        assert f"t{40 - counts[-1]}" in recipe.clips
    assert counts == [10, 20, 30, 40]


def test_both_sides_of_a_silu_get_ranges_and_its_gate_all_of_a_sigmoids():
    clips = proposed("task-ranges", WITH_A_SILU).recipe.clips
    assert clips["g"] == (0, 1)
    assert clips["a"][0] < -1 < clips["s"][0] < 0


@pytest.mark.parametrize(
    ("values", "count", "traced"),
    [(1, 60, 32), (1, 15, 10), (1.5e7, 60, 10), (2e7, 60, 0), (1, 10, 0)],
)
def test_gradients_come_from_as_many_batches_as_their_size_allows_or_from_none(
    values, count, traced
):
    study, recipe = studied(TWO_LAYERS, batches(TWO_LAYERS, count))
    for name in ("x", "h"):
        tensor = study.tensors[name]
        recipe.planner.statistics[name] = replace(tensor, count=int(values * tensor.batches))
    totals = {}

    def progress(items, label, total):
        totals[label] = total
        return items

    ranges = task_ranges.ranges_by_gradient(recipe, study, progress)
    assert totals.get("Tracing gradients", 0) == traced
    assert bool(ranges) == bool(traced)


@pytest.mark.parametrize(("method", "observed"), [("minmax", 1), ("mse", 8)])
def test_a_rescaled_tensor_is_observed_on_one_batch_if_no_range_needs_its_histogram(
    method, observed
):
    loudness = np.geomspace(1, 300, 16, dtype=np.float32)
    model = build(
        "(float[n,16] x) => (float[n,16] y) { a = MatMul(x, w) h = Relu(a) y = MatMul(h, v) }",
        w=weight(16, 16) * loudness,
        v=weight(16, 16, seed=1) / loudness[:, None],
    )
    study, recipe = studied(model, batches(model, 16), method=method)
    totals = []

    def progress(items, label, total):
        totals.append(total)
        return items

    equalized = STEPS["equalization"](recipe, study, progress).recipe
    (name,) = (name for name, source in equalized.origins.items() if source == "h")
    tensor = equalized.planner.statistics[name]
    assert totals == [observed]
    assert tensor.histogram.counts.sum() == observed * 4 * 16
    assert (tensor.batches, tensor.channels is not None) == (16, True)


@pytest.mark.parametrize("step", ["gptq", "adaround", "bias-correction"])
def test_a_rounding_step_is_trusted(step):
    proposal = proposed(step, CENTRABLE["one reader"])
    assert proposal.trusted and proposal.recipe.rounder.algorithms == {step}


def test_a_rewrite_that_finds_nothing_to_change_proposes_no_recipe():
    even = build("(float[n,16] x) => (float[n,16] y) { y = MatMul(x, w) }", w=(16, 16))
    assert proposed("equalization", even)[:2] == (None, "no tensor's channels were uneven enough")
    assert proposed("unsmoothing", even) is None
    rules = [Rule(pattern="reader", range=(-70, 70))]
    assert proposed("centring", CENTRABLE["one reader"], rules=rules) is None


def test_a_mul_that_a_raised_layer_no_longer_needs_is_proposed_for_dropping():
    proposal = STEPS["unsmoothing"](with_last_layer_in("int8-token"), None, silent)
    assert proposal.detail == "1 Mul(s) dropped before raised layers"


def test_biases_are_corrected_if_any_layer_has_one():
    assert proposed("bias-correction", TWO_LAYERS)[:2] == (None, "no layer has a bias")
    one_bias = build(
        "(float[n,8] x) => (float[n,8] y) { a = MatMul(x, w) h = Tanh(a) y = Gemm(h, w, b) }",
        w=(8, 8),
        b=(8,),
    )
    assert proposed("bias-correction", one_bias).recipe


@pytest.mark.parametrize(
    ("settings", "noise"),
    [
        ({}, Noise(255, 100, None)),
        ({"target": "ort-vnni"}, Noise(255, 127, None)),
        ({"target": "qnn"}, Noise(0, 127, None)),
        ({"weights": "int4", "block_size": 16}, Noise(0, 8, 16)),
    ],
)
def test_equalization_is_told_how_each_layer_is_rounded(monkeypatch, settings, noise):
    told = {}

    def spy(model, statistics, noises, *others):
        told.update(noises)
        return equalize(model, statistics, noises, *others)

    monkeypatch.setattr("quantcli.search.rewrites.equalize", spy)
    proposed("equalization", TWO_LAYERS, **settings)
    assert told == {"first": noise, "second": noise}
