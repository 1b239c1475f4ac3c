import json

import numpy as np
import pytest

from quantcli.errors import InputError
from quantcli.evaluation.criteria import Criteria
from quantcli.evaluation.error import Comparison


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def judge(*pairs, batch=None, metric=None):
    """Each pair is one batch: two dictionaries of outputs, or two values of the output "y"."""
    comparison = Comparison(Criteria(metric=metric))
    for pair in pairs:
        comparison.add(batch or {}, *(o if isinstance(o, dict) else {"y": o} for o in pair))
    quality = comparison.quality()
    json.dumps(quality, allow_nan=False)
    return quality


def sqnr(wanted, found):
    wanted, found = wanted.astype(float), found.astype(float)
    return 10 * np.log10((wanted**2).sum() / ((wanted - found) ** 2).sum())


@pytest.mark.parametrize("shape", [(40, 10), (9, 70, 300), (6, 3, 4, 5), (4, 40_000)])
@pytest.mark.parametrize("scale", [1, 1e30, 1e-30])
def test_streamed_figures_equal_those_of_all_the_data(shape, scale):
    wanted = normal(*shape) * scale
    found = wanted + normal(*shape, seed=1) * (0.3 * scale)
    error = judge((wanted[:1], found[:1]), (wanted[1:], found[1:]))["outputs"]["y"]
    a, b = wanted.ravel().astype(float), found.ravel().astype(float)
    agreed = np.mean(wanted.argmax(-1) == found.argmax(-1))
    assert error == {
        "sqnr": pytest.approx(sqnr(wanted, found)),
        "cosine": pytest.approx(a @ b / np.linalg.norm(a) / np.linalg.norm(b)),
        "max_error": pytest.approx(np.abs(a - b).max(), abs=0),
        "agreement": pytest.approx(100 * agreed) if len(shape) < 4 else None,
    }


def test_the_extremes_are_capped():
    zeros = np.zeros((2, 3), np.float32)
    assert judge((zeros, zeros))["sqnr"] == 200
    assert judge((zeros, zeros + 1))["sqnr"] == -200
    assert judge((zeros + 1, zeros))["sqnr"] == 0
    assert judge((np.full((2, 3), 1e200), np.full((2, 3), -1e200)))["sqnr"] < 0


def test_padding_is_left_out():
    mask = np.array([[1, 1, 0], [1, 0, 0]])
    wanted = normal(2, 3, 5)
    found = np.where(mask[..., None], wanted * 1.1, np.nan)
    quality = judge((wanted, found), batch={"attention_mask": mask})
    assert (quality["sqnr"], quality["agreement"]) == (pytest.approx(20, abs=1e-3), 100)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_non_finite_values(bad):
    wanted = normal(4, 6)
    holed = wanted.copy()
    holed[0, 2] = bad
    left_out = judge((holed, wanted * 1.1))
    assert (left_out["sqnr"], left_out["agreement"]) == (pytest.approx(20, abs=1e-3), 100)
    ruined = judge((wanted, holed), (wanted, wanted))
    assert (ruined["sqnr"], ruined["agreement"]) == (-200, 87.5)
    assert list(judge((np.full((2, 2), bad),) * 2)["not_compared"]) == ["y"]


@pytest.mark.parametrize(("axis", "label"), [(1, "[:, 4:7]"), (2, "[:, :, 4:7]")])
def test_boxes_do_not_hide_ruined_scores(axis, label):
    wanted = np.abs(normal(2, 7, 50)) * np.array([300] * 4 + [0.1] * 3)[:, None]
    found = wanted.copy()
    found[:, 4:] = 0
    assert sqnr(wanted, found) > 60
    error = judge((np.moveaxis(wanted, 1, axis), np.moveaxis(found, 1, axis)))["outputs"]["y"]
    assert error["sqnr"] == 0
    assert error["parts"][1] == {"label": label, "sqnr": 0}
    assert (error["agreement"] is None) == (axis == 2)


def test_three_scales_and_a_dead_column():
    wanted = normal(50, 5) * [1000, 1, 1000, 0.001, 0]
    error = judge((wanted, wanted * [1, 1.1, 1, 1.01, 1]))["outputs"]["y"]
    parts = {part["label"]: round(part["sqnr"]) for part in error["parts"]}
    assert parts == {"[:, (0, 2)]": 200, "[:, 1]": 20, "[:, 3]": 40}


def test_probabilities_and_a_chance_zero_make_no_parts():
    probabilities = np.tile([0.99, 0.00999, 0.00001], (9, 1))
    past_one = np.tile([1.0000001, 0.00999, 0.00001], (9, 1))  # as the runtime's Sigmoid gives
    for wanted in (probabilities, past_one, np.array([[3.0, -2.0, 0.01]])):
        error = judge((wanted, wanted + 0.001))["outputs"]["y"]
        assert "parts" not in error
        assert error["agreement"] == 100


@pytest.mark.parametrize("shapes", [[(4, 1)], [(2, 5), (2, 6)], [()], [(4,)]])
def test_agreement_is_none_without_classes(shapes):
    pairs = [(normal(*shape), normal(*shape)) for shape in shapes]
    quality = judge(*pairs, batch={"x": normal(4, 3)})
    assert (quality["sqnr"], quality["agreement"]) == (200, None)


def test_integers_are_right_or_wrong():
    wanted, found, scores = np.array([1, 2, 3, 4]), np.array([1, 2, 3, 9]), normal(4, 3)
    alone = judge((wanted, found))
    assert (alone["sqnr"], alone["agreement"]) == (pytest.approx(sqnr(wanted, found)), 75)
    beside = judge(({"label": wanted, "p": scores}, {"label": found, "p": scores}))
    assert (beside["sqnr"], beside["agreement"]) == (200, 75)
    assert judge((np.array(["a", "b"], object), np.array(["a", "c"], object)))["agreement"] == 50


def test_sequences_and_maps():
    wanted = [normal(2, 3), normal(2, 4)]
    assert judge((wanted, [x * 1.1 for x in wanted]))["sqnr"] == pytest.approx(20, abs=1e-3)
    assert "length" in judge((wanted, wanted[:1]))["not_compared"]["y"]
    assert judge(([{"a": 0.6, "b": 0.4}], [{"b": 0.6, "a": 0.4}]))["agreement"] == 0


def test_the_metric_serves_outputs_of_varying_length():
    def kept(inputs, wanted, found):
        return inputs["x"] * len(found["y"]) / len(wanted["y"])

    pairs = (normal(4, 6), normal(4, 6)), (normal(4, 6), normal(2, 6))
    quality = judge(*pairs, batch={"x": np.array([2.0])}, metric=kept)
    assert (quality["sqnr"], quality["outputs"], quality["metric"]) == (None, {}, 1.5)
    assert "[4, 6] and [2, 6]" in quality["not_compared"]["y"]


@pytest.mark.parametrize(
    "metric", [lambda *_: 1 / 0, lambda *_: np.nan, lambda *_: None, lambda *_: [1, 2], lambda: 1]
)
def test_a_failing_metric_is_bad_input(metric):
    with pytest.raises(InputError, match="--metric"):
        judge((normal(2, 2),) * 2, metric=metric)


def test_a_cache_sets_the_verdict_only_when_alone():
    x = normal(2, 8)
    quality = judge(({"logits": x, "present.0.key": x}, {"logits": x, "present.0.key": -x}))
    assert (quality["sqnr"], quality["agreement"]) == (200, 100)
    assert quality["outputs"]["present.0.key"]["cosine"] == pytest.approx(-1)
    assert judge(({"past_0": x}, {"past_0": -x}))["agreement"] == 0
