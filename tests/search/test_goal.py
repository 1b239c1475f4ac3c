"""How far a judgement is from each kind of goal, worked by hand."""

import pytest

from tests.search.tables import Scores, goal_of, judged


class Distances(Scores):
    linear = False


class Classes(Scores):
    has_top1 = True


@pytest.mark.parametrize(
    ("settings", "judgement", "factor"),
    [
        ({}, judged(2), 1 / 2.2),
        ({}, judged(0), 4),
        ({}, judged(0.01), 4),
        ({}, judged(60), 0.05),
        ({}, judged(None), 4),
        ({}, judged(0.01, sound=False), 0.5),
        ({"weights": "int4"}, judged(2, sound=False), 4),
        ({"weights": "int4", "strict": True}, judged(2), 1 / 2.2),
        ({"min_score": 97}, judged(2, sound=False), 3 / 2.2),
        ({"min_agreement": 97}, judged(2), 3 / 2.2),
        ({"min_agreement": 97}, judged(2, agreement=95), 3 / 5.5),
        ({"min_sqnr": 30}, judged(2, sqnr=28), 10**-0.3),
        ({"min_sqnr": 30}, judged(2, sqnr=1e6), 4),
        ({"metric": "m:f", "min_metric": 5}, judged(2, metric=5), 1),
        ({"metric": "m:f", "min_metric": 5}, judged(2, metric=4), 0.5),
    ],
)
def test_the_factor_by_which_the_loss_must_shrink(settings, judgement, factor):
    goal = goal_of(**settings)
    assert goal.loss_factor(judgement) == pytest.approx(factor)
    assert goal.is_met(judgement) == (factor >= 1)


def test_distances_go_with_the_root_of_the_loss():
    goal = goal_of(Distances((), ""))
    assert goal.loss_factor(judged(2)) == pytest.approx(2.2**-2)
    assert goal.broken_factor(judged(20)) == pytest.approx(0.25)
    assert goal.predicted_score(judged(2), 8) == pytest.approx(96)
    assert goal_of().predicted_score(judged(2), 8) == pytest.approx(92)
    assert goal_of().predicted_score(judged(2), 800) == 0
    assert goal_of().predicted_score(judged(0), 8) == 100


def test_agreement_is_the_smooth_score_where_that_counts_the_same_answers():
    goal = goal_of(Classes((), ""), min_agreement=97)
    assert goal.loss_factor(judged(2, agreement=50)) == pytest.approx(3 / 2.2)


@pytest.mark.parametrize(("loss", "factor"), [(20, 0.5), (10, 1), (5, 2), (0, 4), (None, 4)])
def test_a_model_is_broken_below_the_tasks_bar(loss, factor):
    assert goal_of().broken_factor(judged(loss)) == factor
    assert goal_of().is_broken(judged(loss)) == (factor < 1)


@pytest.mark.parametrize("settings", [{"placement": "all"}, {"target": "qnn"}, {"weights": "q4_0"}])
def test_whoever_asks_for_one_kind_of_kernel_gets_no_upgrades(settings):
    assert goal_of().takes_cheap_upgrades and not goal_of(**settings).takes_cheap_upgrades


def test_the_goal_is_named_by_its_flags():
    assert goal_of().label == "a good verdict"
    assert goal_of(strict=True, min_sqnr=20).label == "--strict, --min-sqnr"
