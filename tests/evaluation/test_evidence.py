"""Only distinct, finite samples that fitted nothing count."""

import numpy as np
import pytest

from quantcli.data.samples import sample_digests
from quantcli.evaluation.verdict import Estimate
from tests.evaluation.answers import criteria_for, evaluated

X = np.random.default_rng(0).normal(size=(60, 5)).astype(np.float32)


def measured(*inputs, other=lambda x: x, **eval_set):
    """A classifier whose logits are its inputs."""
    criteria = criteria_for({"x": X}, {"logits": X})
    wanted = [{"logits": x} for x in inputs]
    found = [{"logits": other(x)} for x in inputs]
    return evaluated(criteria, [{"x": x} for x in inputs], wanted, found, **eval_set).measured


def test_copies_count_once_in_any_batch_and_do_not_thin_out_errors():
    def first_is_wrong(x):
        return np.where((x == X[0]).all(1, keepdims=True), -x, x)

    task = measured(X[:20], X[[1] * 500], X[10:25], other=first_is_wrong).task
    assert (task["samples"], task["score"]) == (25, 96)
    assert task["left_out"] == {"were copies": 510}


def test_a_text_is_the_same_however_far_it_is_padded():
    short = {"input_ids": np.array([[5, 6]]), "attention_mask": np.array([[1, 1]])}
    long = {"input_ids": np.array([[5, 6, 0], [5, 6, 7]])}
    long["attention_mask"] = np.array([[1, 1, 0], [1, 1, 1]])
    assert sample_digests(short)[0] == sample_digests(long)[0] != sample_digests(long)[1]


def test_samples_with_no_finite_answer_do_not_count():
    holed = X.copy()
    holed[:25, 2] = np.nan
    assert measured(holed).task["samples"] == 35
    nothing = measured(X * np.nan)
    assert (nothing.verdict, nothing.task["samples"]) == ("unverified", 0)


@pytest.mark.parametrize(
    ("fitted", "verdict", "samples"), [(0, "good", 60), (30, "good", 30), (55, "unverified", 55)]
)
def test_samples_that_calibrated_the_model_cannot_make_it_good(fitted, verdict, samples):
    digests = sample_digests({"x": X})[:fitted]
    result = measured(X, fitted=digests)
    assert (result.verdict, result.task["samples"]) == (verdict, samples)
    assert measured(X, other=np.negative, fitted=digests).verdict == "broken"


def test_below_the_least_number_only_ruin_shows():
    criteria = criteria_for({"x": X}, {"y": X})

    def on_three(gain):
        outputs = ([{"y": X[:3] * factor}] for factor in (1, gain))
        return evaluated(criteria, [{"x": X[:3]}], *outputs).measured

    assert (on_three(1).verdict, on_three(1).task["samples_needed"]) == ("unverified", 4)
    assert on_three(-1).verdict == "broken"


def test_where_the_samples_cannot_settle_it_the_verdict_says_what_is_sure():
    result = measured(X[:45], other=lambda x: np.r_[-x[:1], x[1:]])
    assert (result.verdict, result.task["sure"]) == ("unverified", "not broken")


@pytest.mark.parametrize(
    ("score", "samples", "verdict"), [(90, 14, "good"), (90, 16, "unverified"), (98.5, 900, "good")]
)
def test_the_searchs_samples_count_against_a_lucky_score_by_their_number(score, samples, verdict):
    # 60 samples at 100 and 15 at 90 average 98, the least score of a good classifier.
    result = measured(X, from_search=Estimate(score, samples))
    assert (result.verdict, result.task["score"], result.task["good"]) == (verdict, 100, 98)


def test_the_searchs_samples_neither_overrule_a_settled_verdict_nor_improve_one():
    many = np.random.default_rng(1).normal(size=(400, 5)).astype(np.float32)
    assert measured(many, from_search=Estimate(50, 1000)).verdict == "good"

    def a_fifth_wrong(x):
        return np.where(np.arange(len(x))[:, None] % 5, x, -x)

    for score in (50, 100):
        result = measured(many, other=a_fifth_wrong, from_search=Estimate(score, 1000))
        assert result.verdict == measured(many, other=a_fifth_wrong).verdict != "good"
