"""What the judge makes of the user's metric, of further outputs, and of batches with no answer."""

from dataclasses import dataclass, replace

import pytest

from quantcli.evaluation.criteria import Criteria
from quantcli.evaluation.tasks.classification import Classification
from tests.graphs import batches, build
from tests.search.tables import judged as judgement
from tests.search.test_sensitivity import judge_of, judged, scaled


def less_the_growth(best):
    """A metric that gives the float model `best`, and takes off the share by which y has grown."""

    def metric(inputs, wanted, found):
        return best - (abs(found["y"]).sum() / abs(wanted["y"]).sum() - 1)

    return judge_of(scaled(1.0), criteria=Criteria(metric=metric))


def test_the_metrics_first_shortfall_weighs_as_much_as_the_loss_did():
    judge = less_the_growth(best=5)
    assert judged(judge, scaled(1.0)).loss == 0
    first = judged(judge, scaled(1.1))
    assert (first.quality["metric"], first.shortfall) == pytest.approx((4.9, 0.1))
    assert first.loss == pytest.approx(0.01 + 0.01, rel=0.05)
    assert judged(judge, scaled(1.2)).loss == pytest.approx(0.04 + 0.02, rel=0.05)


def test_a_metric_above_the_float_models_is_no_gain():
    better = judged(less_the_growth(best=5), scaled(0.9))
    assert better.shortfall == 0
    assert better.loss == pytest.approx(0.01, rel=0.05)


@pytest.mark.parametrize(
    ("best", "factor", "sound"),
    [(5, 1.04, True), (5, 1.06, False), (-5, 1.04, True), (0, 2.0, True)],
)
def test_a_sound_model_is_within_a_hundredth_of_the_float_models_metric(best, factor, sound):
    assert judged(less_the_growth(best), scaled(factor)).sound == sound


def two_heads(second):
    text = "(float[n,8] x) => (float[n,8] y, float[n,8] z) { y = Identity(x) z = Mul(x, k) }"
    return build(text, k=second)


ROWS = batches(two_heads(1.0), n=32)


@pytest.mark.parametrize("other_tasks", [(), (Classification(("z",), ""),)], ids=["values", "task"])
@pytest.mark.parametrize(("second", "sound"), [(1.0001, True), (-1.0, False)])
def test_a_further_output_decides_whether_a_model_is_sound(other_tasks, second, sound):
    criteria = Criteria(Classification(("y",), ""), other_tasks=other_tasks)
    found = judged(judge_of(two_heads(1.0), ROWS, criteria), two_heads(second))
    assert found.score == 100
    assert (found.sound, found.samples) == (sound, 128)


@dataclass(frozen=True)
class Foretold(Classification):
    outlook: float | None = None

    def expected_score(self, scored):
        return self.outlook


@pytest.mark.parametrize(("outlook", "sound"), [(None, True), (99.9, True), (90, False)])
def test_each_task_counts_by_the_score_that_it_expects_on_other_samples(outlook, sound):
    other_tasks = (Foretold(("z",), "", outlook=outlook),)
    criteria = Criteria(Foretold(("y",), "", outlook=93), other_tasks=other_tasks)
    found = judged(judge_of(two_heads(1.0), ROWS, criteria), two_heads(1.0))
    assert (found.score, found.sound) == (93, sound)


class Unanswered(Classification):
    def loss(self, scored):
        return None


def test_batches_that_hold_no_answers_are_judged_by_their_values():
    judge = judge_of(scaled(1.0), criteria=Criteria(Unanswered(("y",), "")))
    assert judged(judge, scaled(1.01)).loss == pytest.approx(1e-4, rel=0.01)


def test_a_loss_that_is_unknown_is_the_worst():
    known = judgement(5)
    unknown = judgement(None)
    assert unknown.is_worse_than(known) and unknown.is_clearly_worse_than(known)
    assert not known.is_worse_than(unknown) and not known.is_clearly_worse_than(unknown)
    assert not unknown.is_worse_than(unknown)
    assert not known.is_worse_than(known)


def test_a_loss_that_one_batch_shows_is_clear_only_if_the_metric_fell_too():
    before = judgement(1, noises=[1])
    after = judgement(2, noises=[2])
    assert not after.is_clearly_worse_than(before)
    assert replace(after, shortfall=0.1).is_clearly_worse_than(before)
    assert judgement(2, noises=[2, 2]).is_clearly_worse_than(judgement(1, noises=[1, 1]))
