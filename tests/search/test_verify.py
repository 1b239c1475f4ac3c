"""Allocating and verifying by turns, on tables whose true losses are known."""

import math
from dataclasses import replace

import numpy as np
import pytest

from quantcli.search.frontier import frontier
from quantcli.search.limits import Baseline, objective_for
from quantcli.search.objective import NO_UPGRADES, Limits, Objective
from quantcli.search.table import Totals
from quantcli.search.verify import Point, Verifier, likely_loss, threshold
from tests.search.tables import goal_of, judged, table_of


def ladder(loss, count=30):
    """Each layer costs 1% of the time, and holds a sixth of the loss that those before leave."""
    return table_of(*([(loss / 6 * (5 / 6) ** i, 0, 1)] for i in range(count)), loss=loss)


def verified(table, truth=lambda loss: loss, limits=None, **settings):
    """`truth` gives a trial's loss from the table's."""
    goal = goal_of(**settings)
    objective = replace(limits_of(table, [200], **settings), allowance=limits or Limits())
    verifier = Verifier(table, objective, goal, judged(truth(table.loss)))
    for selection in verifier.proposals():
        verifier.add(selection, judged(truth(float(table.totals(selection).loss))))
    return verifier, goal


def test_a_true_table_takes_one_trial():
    verifier, goal = verified(ladder(4), placement="all")
    assert len(verifier.points) == 2 and goal.is_met(verifier.best.judgement)
    assert sum(verifier.best.selection) == 9  # 4 (5/6)^9 x 1.1 is the first to be under 0.9


@pytest.mark.parametrize("power", [0.4, 2.5])
def test_a_wrong_table_is_corrected_until_the_gate_is_met_with_little_to_spare(power):
    verifier, goal = verified(
        ladder(4), lambda loss: 4 * (loss / 4) ** power, min_score=99, placement="all"
    )
    fewest = math.ceil(math.log(4 * 1.1) / math.log(6 / 5) / power)
    assert goal.is_met(verifier.best.judgement) and 2 < len(verifier.points) <= 6
    assert fewest <= sum(verifier.best.selection) <= fewest + 2


def test_a_gate_out_of_reach_ends_at_the_most_accurate_model_in_a_few_trials():
    verifier, _ = verified(ladder(4), lambda loss: loss + 1, min_score=99)
    assert all(verifier.best.selection) and len(verifier.points) <= 6


def test_a_gate_is_pursued_even_where_trials_tell_nothing_of_how_far_it_is():
    table = ladder(4, count=60)
    goal = goal_of(metric="m:f", min_metric=1, placement="all")
    objective = Objective(table.start, 4, is_gate=True, upgrades=NO_UPGRADES)
    verifier = Verifier(table, objective, goal, judged(4, metric=0))
    for selection in verifier.proposals():
        loss = float(table.totals(selection).loss)
        verifier.add(selection, judged(loss, metric=sum(selection) >= 50))
    assert 50 <= sum(verifier.best.selection) <= 56


@pytest.mark.parametrize("after", [0.5, 0.7, None])
def test_moves_that_remove_no_loss_are_not_bought(after):
    verifier, _ = verified(ladder(0.5), lambda loss: 0.5 if loss == 0.5 else after)
    assert len(verifier.points) == 2 and not any(verifier.best.selection)


def test_a_small_gain_is_worth_the_first_trial():
    verifier, _ = verified(table_of([(0.01, 0, 0)], loss=0.5))
    assert verifier.best.selection == (1,)


def test_a_broken_model_passes_the_allowance_only_until_it_is_mended():
    table = table_of([(12, 0, 60)], [(2, 0, 60)], loss=20)
    verifier, goal = verified(table, limits=Limits(times=[105]))
    assert verifier.best.selection == (1, 0) and not goal.is_broken(verifier.best.judgement)


def point(predicted, loss, noises=None):
    totals = Totals.of(loss=predicted, bytes=1, raised=0, times=[])
    return Point((), totals, judged(loss, noises=noises))


@pytest.mark.parametrize(
    ("trials", "wanted"),
    [
        ({8: 2}, 16),
        ({8: 1}, 8),
        ({8: 0.5}, 8 * 0.5 * 0.9),
        ({8: 0.25, 4: 0.5}, 4 * 0.5 * 0.9),
        ({8: 0.25, 4: 0.5, 2: 0.5}, 2 * 0.5 * 0.9**4),
        ({8: 0.25, 1: 2}, 2),
        ({16: 0.5, 1: 1}, 4),
        ({16: 0.125, 1: 2}, 2),
        ({16: 0.999, 1: 4}, 8),
        ({8: 2, 4: 0.5}, 16),
    ],
)
def test_the_threshold_lies_between_the_trials_that_pass_and_fail(trials, wanted):
    points = [point(predicted, factor) for predicted, factor in trials.items()]
    assert threshold(points, lambda judgement: judgement.loss) == pytest.approx(wanted)


def test_a_trial_is_believed_as_far_as_its_batches_agree():
    start = point(8, 1.0)
    assert likely_loss(point(2, 0.5), start) == pytest.approx(4)
    assert likely_loss(point(2, 1.5), point(8, 3.0)) == pytest.approx(4)
    # The change has a variance of 0.48, as has the prediction, which is half of log 4.
    uneven = point(2, 0.5, noises=[0.0, 0.0, 0.5, 1.5])
    assert likely_loss(uneven, start) == pytest.approx(8**0.5, rel=0.01)
    assert likely_loss(point(7, 20.0, noises=[0, 0, 0, 80]), start) == pytest.approx(160)
    assert likely_loss(point(2, 0.5, noises=[0.5]), point(8, 1.0, [1.0])) == pytest.approx(4)
    assert likely_loss(point(2, 0.0), start) == likely_loss(point(2, 1), point(8, None)) == 2


def frontier_of(table, **settings):
    verifier, goal = verified(table, **settings)
    return frontier(table, verifier, goal, lambda s: 200 / table.totals(s).times[0])


def steep(loss):
    """Two bargains, and then moves that only a gate buys."""
    dear = ([(loss * 0.4 / 8 * (7 / 8) ** i, 10, 8)] for i in range(30))
    return table_of([(loss * 0.4, 0, 1)], [(loss * 0.2, 0, 1)], *dear, loss=loss)


@pytest.mark.parametrize("loss", [0.5, 4])
def test_each_flag_of_the_frontier_gives_the_point_that_it_names(loss):
    points = frontier_of(steep(loss))
    assert (points[0]["flag"], points[0]["score"]) == ("--without guard", 100 - loss)
    assert [p["score"] for p in points] == sorted(p["score"] for p in points)
    assert len(points) >= 5 and sum(p["chosen"] for p in points) == 1
    for named in points[1:]:
        again = frontier_of(steep(loss), min_score=float(named["flag"].split()[1]))
        (found,) = (p for p in again if p["chosen"])
        assert found["score"] >= named["score"] - 0.01
        assert found["raised"] == pytest.approx(named["raised"], abs=1)


def test_the_frontier_halves_the_loss_three_times_past_the_bargains():
    points = frontier_of(steep(0.5))
    assert [p["raised"] for p in points] == [0, 2, 8, 13, 18]
    assert [p["measured"] for p in points] == [True, True, False, False, False]
    assert (points[1]["chosen"], points[1]["flag"]) == (True, "--min-score 99.78")
    assert (points[2]["bytes"], points[2]["speedup"]) == (1060, pytest.approx(200 / 150))
    assert points[2]["score"] == pytest.approx(100 - 0.2 * (7 / 8) ** 6)


def test_points_near_100_have_flags_of_their_own():
    flags = [point["flag"] for point in frontier_of(steep(0.02))]
    assert len(set(flags)) == len(flags) >= 5


def test_a_point_that_a_cheaper_one_beats_is_left_out_of_the_frontier():
    points = frontier_of(steep(0.5), truth=lambda loss: 0.5 if loss == 0.5 else 0.7)
    assert [p["raised"] for p in points if p["measured"]] == [0]


def test_a_ruined_models_flag_is_one_that_the_command_takes():
    points = frontier_of(table_of([(1, 0, 0)], loss=99.5))
    assert points[-1]["flag"] == "--min-score 2"


def limits_of(table, float_times=(), local_cpu=0, **settings):
    baseline = Baseline(np.array(float_times), local_cpu, weight_bytes=table.bytes / 2)
    return objective_for(table, baseline, goal_of(**settings))


@pytest.mark.parametrize(
    ("size", "weights", "upgraded", "most"),
    [
        (20e6, "int8", 21e6, 21e6),
        (20e6, "int4", 21.2e6, 21.2e6),
        (1e6, "int8", 1.05e6, 1.25e6),
        (1e5, "int8", 1.05e5, 2e5),
    ],
)
def test_weights_may_grow_by_a_tenth_and_a_small_model_by_more_for_its_goal(
    size, weights, upgraded, most
):
    objective = limits_of(table_of(bytes=size, times=()), [1, 1], weights=weights)
    assert (objective.upgrades.bytes, objective.allowance.bytes) == (upgraded, most)


def test_upgrades_take_unnoticed_time_and_the_goal_leaves_a_third_of_the_gain_on_each_cpu():
    objective = limits_of(table_of(times=(100, 100, 100)), [400, 250, 101])
    assert objective.upgrades.times == pytest.approx([105] * 3)
    assert objective.allowance.times == pytest.approx([400 / 2, 250 / 1.5, 105])


def test_the_users_gates_are_limits_that_the_start_always_keeps():
    table = table_of(times=(100, 50))
    loose = limits_of(table, [200, 200], 1, min_speedup=2.5, max_size=0.002)
    assert loose.gates == Limits(2000, [math.inf, 80])
    tight = limits_of(table, [200, 200], 0, min_speedup=2.5, max_size=1e-6)
    assert tight.gates == Limits(1000, [100, math.inf])
    assert limits_of(table, [200, 200]).gates == Limits(times=[math.inf] * 2)
