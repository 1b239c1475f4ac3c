import numpy as np
import pytest
from scipy.stats import chi2

from quantcli.evaluation.interval import ErrorRate
from quantcli.evaluation.parts import Measure, decide, samples_needed

TOP_1 = Measure("same top-1", good=98, broken=80)


@pytest.mark.parametrize("wrong", [0, 1, 5])
def test_few_counted_errors_get_the_exact_poisson_interval(wrong):
    rate = ErrorRate.of(np.arange(1000) < wrong, np.ones(1000), counted=True)
    least, most = chi2.ppf(0.025, 2 * wrong) if wrong else 0, chi2.ppf(0.975, 2 * wrong + 2)
    assert rate.score == pytest.approx(100 - wrong / 10)
    assert (rate.low, rate.high) == pytest.approx((100 - most / 20, 100 - least / 20), abs=0.005)


@pytest.mark.parametrize("samples", [8, 30, 200])
@pytest.mark.parametrize("kind", ["coin", "clumped", "skewed"])
def test_the_interval_holds_the_truth_nineteen_times_in_twenty(kind, samples):
    rng, held = np.random.default_rng(0), 0
    for _ in range(300):
        totals = np.full(samples, 20 if kind == "clumped" else 1)
        errors = {
            "coin": rng.random(samples) < 0.05,
            "clumped": rng.binomial(20, rng.beta(0.5, 9.5, samples)),
            "skewed": 0.05 * rng.lognormal(-0.125, 0.5, samples),
        }[kind]
        rate = ErrorRate.of(errors, totals, counted=kind != "skewed")
        held += rate.low <= 95 <= rate.high
    assert held >= 0.93 * 300


@pytest.mark.parametrize(
    ("wrong", "samples", "verdict"),
    [
        (0, 4, "unverified"),
        (0, 20, "good"),
        (1, 30, "unverified"),
        (2, 200, "good"),
        (12, 200, "degraded"),
        (60, 200, "broken"),
        (4, 4, "broken"),
    ],
)
def test_the_verdict_of_a_classifier(wrong, samples, verdict):
    rate = ErrorRate.of(np.arange(samples) < wrong, np.ones(samples), counted=True)
    assert decide(TOP_1, rate) == verdict


def test_the_samples_needed_are_those_that_the_rule_of_three_gives():
    rate = ErrorRate.of(np.zeros(20), np.ones(20), counted=True)
    assert samples_needed(TOP_1, rate) == pytest.approx(3.69 / 0.02, rel=0.15)
