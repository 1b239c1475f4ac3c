"""Ranges by their effect on the task."""

import numpy as np
import pytest

from quantcli.algorithms.task_ranges import GradientHistogram, best_silu_ranges, best_task_range
from quantcli.evaluation.parts import Claim
from quantcli.evaluation.tasks.detection import Detection
from quantcli.evaluation.tasks.detection.head import Head
from quantcli.evaluation.tasks.tensor import Tensor
from quantcli.graph.signature import Padding
from quantcli.search.salience import salience
from tests.graphs import batches, build, on_integers, weight

VALUES = np.linspace(-8, 8, 20_001, dtype=np.float32)


def histogram_of(matters):
    histogram = GradientHistogram((-8, 8))
    for seed in range(16):
        signs = np.random.default_rng(seed).choice(np.float32([-1, 1]), VALUES.shape)
        histogram.add(VALUES, signs * matters)
    return histogram


@pytest.mark.parametrize("span", [(-8, 8), (-3, 5), (-6, 2.5)])
def test_a_range_ends_where_the_values_stop_mattering(span):
    matters = (span[0] <= VALUES) & (span[1] >= VALUES)
    assert best_task_range(histogram_of(matters)) == pytest.approx(span, rel=0.15)


def test_both_sides_of_a_silu_end_where_its_results_stop_mattering():
    before, after = best_silu_ranges(histogram_of(VALUES < 4))
    assert (before[1], after[1]) == pytest.approx((4, 4), rel=0.2)
    assert -0.4 <= after[0] < -0.25  # a SiLU's least value is -0.278


def test_a_histogram_with_a_gradient_that_is_not_finite_goes_unused():
    histogram = histogram_of(1)
    assert histogram.is_usable
    histogram.add(np.float32([np.nan, np.inf]), np.float32([np.nan, 1]))
    assert not histogram.is_usable


def test_only_likely_boxes_count_and_small_ones_more():
    output = np.zeros((1, 6, 3), np.float32)
    output[0, :4] = [[50], [50], [10], [10]]
    output[0, 2:4, 1] = 40
    output[0, 4:] = [[0.5, 0, 0.01], [0, 0.5, 0]]
    head = Head("", Claim("y", (0, 1, 2, 3), 1), Claim("y", (4, 5), 1), centres=True)
    weights = salience(Detection(("y",), "", head), {"x": output}, {"y": output}, Padding())
    wanted = [*[[0.05, 0.0125, 0]] * 4, [1, 0, 0], [0, 1, 0]]
    np.testing.assert_allclose(weights["y"][0], wanted)


def weights_of(head, **outputs):
    outputs = {name: np.float32([rows]) for name, rows in outputs.items()}
    return salience(
        Detection(tuple(outputs), "", head), {"x": outputs["boxes"]}, outputs, Padding()
    )


@pytest.mark.parametrize(
    ("scoring", "scores", "wanted"),
    [
        ("chances", [0, 0.125, 0], [0, 0.5, 0]),
        ("background-first", [0.875, 0, 0.125], [0, 0, 0.5]),
        ("sigmoid", [-9, np.log(1 / 7), -9], [0, 0.5 * 7 / 64, 0]),
        ("softmax", [-99, 0, np.log(7)], [0, 0.5 * 7 / 64, 0.5 * 7 / 64]),
    ],
)
def test_a_box_at_half_the_threshold_counts_half_by_the_slope_of_its_chance(
    scoring, scores, wanted
):
    head = Head("", Claim("boxes"), Claim("scores"), scoring=scoring)
    weights = weights_of(head, boxes=[[0, 0, 1, 3]], scores=[scores])
    np.testing.assert_allclose(weights["scores"][0, 0], wanted, rtol=1e-5)
    np.testing.assert_allclose(weights["boxes"], 0.5 * 0.125 / 2, rtol=1e-5)


def test_objectness_counts_and_a_speck_no_more_than_a_hundred_boxes():
    head = Head("", Claim("boxes"), Claim("scores"), objectness=Claim("object"))
    boxes = [[0, 0, 200, 200], [0, 0, 0.1, 0.1]]
    weights = weights_of(head, boxes=boxes, scores=[[1], [1]], object=[[0.5], [0.5]])
    np.testing.assert_allclose(weights["boxes"][0, :, 0], [0.5 / 200, 0.5 / 2])
    assert weights["object"].ravel().tolist() == [1, 1]


def test_a_score_beside_a_named_class_has_one_column():
    head = Head("", Claim("boxes"), Claim("scores"), classes=Claim("classes"))
    weights = weights_of(head, boxes=[[0, 0, 1, 1]], scores=[[0.5]], classes=[[7]])
    assert (weights["scores"].item(), weights["classes"].item()) == (1, 0)


def test_padding_does_not_count():
    padding = Padding([(np.array([[True, False]]), None)])
    weights = salience(Tensor(), {}, {"y": np.full((1, 2, 1), 4.0)}, padding)
    assert weights["y"].ravel().tolist() == [0.25, 0]


def test_the_search_spends_no_steps_on_values_that_a_later_layer_ignores():
    """The last layer all but ignores the loud channel, which the middle one passes on."""
    text = """(float[n,16,8,8] x) => (float[] y) {
        a = Conv(x, first) b = Conv(a, middle) c = Conv(b, middle) y = Conv(c, last) }"""
    loudness = np.float32([4, *[1] * 15])[:, None, None]
    model = build(
        text,
        first=weight(16, 16, 1, 1) * loudness[:, None],
        middle=np.eye(16, dtype=np.float32)[..., None, None],
        last=weight(16, 16, 1, 1) * (loudness == 1),
    )
    data = batches(model, 16)
    others = ["equalization", "extremes", "guard"]
    result = on_integers(model, data, effort="balanced", without=others)
    plain = on_integers(model, data, effort="balanced", without=[*others, "task-ranges"])
    outcomes = {step["name"]: step["outcome"] for step in result.report["steps"]}
    assert outcomes["task-ranges"] == "kept"
    assert result.sqnr() > plain.sqnr() + 3
