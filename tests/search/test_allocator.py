"""The objective by hand-worked cases, and the allocator against brute force and on real tables."""

import itertools
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from quantcli.search.allocator import allocate
from quantcli.search.objective import NO_UPGRADES, Limits, Objective
from quantcli.search.table import Table, Totals
from tests.search.tables import random_table, table_of

# From default runs on MiniLM, YOLOv8n and Basic Pitch, with the layers numbered.
SAVED = sorted((Path(__file__).parent / "saved").glob("*.json"))


def chosen(table, goal_loss=None, **settings):
    """By default, the goal is met from the start."""
    return allocate(table, Objective(table.start, goal_loss or 4 * table.loss, **settings))


@pytest.mark.parametrize(("removed", "taken"), [(0.036, 0), (0.044, 1)])
def test_a_percent_of_time_has_to_remove_four_of_the_loss(removed, taken):
    assert chosen(table_of([(removed, 0, 1)])) == (taken,)


@pytest.mark.parametrize(("removed", "taken"), [(0.018, 0), (0.023, 1)])
def test_a_percent_of_size_has_to_remove_two_of_the_loss(removed, taken):
    assert chosen(table_of([(removed, 10, 0)])) == (taken,)


@pytest.mark.parametrize(("removed", "taken"), [(0.018, 0), (0.023, 1)])
def test_short_of_the_goal_half_as_much_is_enough(removed, taken):
    assert chosen(table_of([(removed, 0, 1)]), goal_loss=0.1) == (taken,)


@pytest.mark.parametrize(("removed", "taken"), [(0.0005, 0), (0.002, 1)])
def test_a_free_move_is_taken_only_if_it_does_something(removed, taken):
    assert chosen(table_of([(removed, 0, 0)])) == (taken,)


@pytest.mark.parametrize("times", [(0.5, 2), (2, 0.5)])
def test_a_move_that_is_a_bad_buy_on_either_cpu_is_not_taken(times):
    assert chosen(table_of([(0.06, 0, *times)], times=(100, 100))) == (0,)
    assert chosen(table_of([(0.09, 0, *times)], times=(100, 100))) == (1,)


def test_with_no_times_only_size_is_paid():
    assert chosen(table_of([(0.1, 10)], [(0.1, 100)], times=())) == (1, 0)


def test_without_upgrades_only_what_the_goal_needs_is_taken():
    table = table_of([(0.5, 0, 1)], [(0.3, 0, 1)])
    assert chosen(table, upgrades=NO_UPGRADES) == (0, 0)
    assert chosen(table, goal_loss=0.6, upgrades=NO_UPGRADES) == (1, 0)
    assert chosen(table, goal_loss=0.6) == (1, 1)
    assert chosen(table, upgrades=Limits(times=[101.5])) == (1, 0)


def test_the_goal_is_bought_at_any_price_within_the_allowance_and_only_a_gate_beyond_it():
    dear = table_of([(0.2, 0, 50)])
    assert chosen(dear, 0.85, allowance=Limits(times=[150])) == (1,)
    assert chosen(dear, 0.85, allowance=Limits(times=[149])) == (0,)
    assert chosen(dear, 0.85, allowance=Limits(times=[149]), is_gate=True) == (1,)
    bargain = table_of([(0.9, 0, 50)])
    assert chosen(bargain, 0.2, allowance=Limits(times=[149])) == (0,)


def test_only_a_gate_or_a_broken_model_may_pass_the_allowance():
    table = table_of([(0.5, 60, 0)], [(0.4, 60, 0)])
    allowance = Limits(bytes=1100)
    assert chosen(table, allowance=allowance) == (1, 0)
    assert chosen(table, 0.01, allowance=allowance) == (1, 0)
    assert chosen(table, 0.01, allowance=allowance, broken_loss=0.4) == (1, 1)
    assert chosen(table, 0.6, allowance=Limits(bytes=1000), upgrades=NO_UPGRADES, is_gate=True) == (
        1,
        0,
    )


def test_a_gate_out_of_reach_gets_the_most_accurate_model_within_the_other_gates():
    table = table_of([(0.01, 0, 100)], [(0.5, 500, 0)])
    assert chosen(table, 0.01, is_gate=True) == (1, 1)
    assert chosen(table, 0.01, is_gate=True, gates=Limits(bytes=1499)) == (1, 0)
    assert chosen(table, 0.01, is_gate=True, gates=Limits(bytes=1500, times=[199])) == (0, 1)


def test_a_large_late_move_makes_smaller_ones_needless():
    table = table_of([(0.1, 0, 4)], [(0.1, 0, 4)], [(0.5, 0, 40)])
    assert chosen(table, 0.55, is_gate=True, upgrades=NO_UPGRADES) == (0, 0, 1)


def test_corrections_join_the_trials_by_straight_lines():
    table = table_of()
    objective = Objective(table.start, 1, corrections=[(1, 1), (0.4, 0.8)])
    found = objective.corrected(np.array([0.1, 0.4, 0.7, 1.5]))
    assert found == pytest.approx([0.2, 0.8, 0.9, 1.5])
    harmful = replace(objective, corrections=[(1, 1), (0.4, 3)])
    assert harmful.corrected(0.4) == harmful.corrected(1) == 3


def test_a_move_that_a_trial_showed_to_gain_little_is_not_bought():
    table = table_of([(0.5, 0, 5)])
    assert chosen(table) == (1,)
    assert chosen(table, corrections=[(1, 1), (0.5, 0.9)]) == (0,)


def test_the_price_of_a_small_change_is_what_it_adds_to_the_rank():
    table = table_of([(0, 3, 0.2)])
    objective = Objective(table.start, 4)
    added = objective.rank(table.totals((1,))) - objective.rank(table.start)
    assert objective.price(table.rows[0][1].change) == pytest.approx(added, rel=0.01)


def random_objective(table, seed):
    rng = np.random.default_rng([seed, 1])
    gates = Limits(1000 + rng.uniform(0, 200), [math.inf, 100 + rng.uniform(0, 30)])
    return Objective(
        table.start,
        goal_loss=rng.uniform(0.2, 1.3),
        is_gate=seed % 3 == 0,
        upgrades=Limits(1100, [105, 105]) if seed % 4 else NO_UPGRADES,
        gates=gates if seed % 2 else Limits(),
        allowance=Limits(1100, [125, 125]),
    )


def test_it_finds_what_brute_force_finds():
    regrets = []
    for seed in range(100):
        table = random_table(seed)
        objective = random_objective(table, seed)
        changes = [[option.change.values for option in row] for row in table.rows]
        every = table.start.values + np.array(list(itertools.product(*changes))).sum(1)
        found = table.totals(allocate(table, objective))
        assert objective.gates.hold(found)
        regrets.append(objective.rank(found) - objective.rank(Totals(every)).min())
    assert np.mean(np.array(regrets) < 1e-6) >= 0.95
    assert np.mean(regrets) < 0.004  # as much as 0.1% of time


def test_a_table_is_saved_and_read():
    table = random_table(0)
    assert Table.from_json(table.to_json()) == table
    assert table.formats((0, 2, 0, 0, 1)) == {"layer1": "format1", "layer4": "format0"}
    assert allocate(table_of(), Objective(table.start, 1)) == ()


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_on_a_real_table_every_gate_is_kept_and_a_stricter_one_costs_more(path):
    table = Table.from_json(path.read_text())
    prices = []
    for share in (0.5, 0.25, 0.1):
        objective = Objective(table.start, share * table.loss, is_gate=True, upgrades=NO_UPGRADES)
        selection = allocate(table, objective)
        totals = table.totals(selection)
        assert totals.loss <= objective.goal_loss
        for row, number in zip(table.rows, selection, strict=True):
            assert not number or totals.loss - row[number].loss > objective.goal_loss  # needed
        prices.append(objective.price(Totals(totals.values - table.start.values)))
    assert prices == sorted(prices)
    gates = Limits(1.01 * table.bytes, np.multiply(table.times, 1.05))
    totals = table.totals(allocate(table, replace(objective, gates=gates)))
    assert totals.bytes <= gates.bytes and (totals.times <= gates.times).all()
    assert totals.loss < table.loss


def test_the_best_buys_come_first_where_no_exchange_could_make_up_for_it():
    table = table_of([(0.3, 100, 0)], *([(0.1, 20, 0)] for _ in range(5)))
    assert chosen(table, gates=Limits(bytes=1100)) == (0, 1, 1, 1, 1, 1)


def test_buys_within_the_allowance_come_before_a_better_one_that_passes_it():
    table = table_of([(0.5, 101, 0)], *([(0.06, 20, 0)] for _ in range(5)))
    allowance = Limits(bytes=1100)
    assert chosen(table, goal_loss=0.71, allowance=allowance, upgrades=NO_UPGRADES) == (0, *[1] * 5)
