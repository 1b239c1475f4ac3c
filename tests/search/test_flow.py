"""What a search tries and keeps, against a judge that answers from a script."""

from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import numpy as np
import pytest

from quantcli import Config
from quantcli.deadline import OutOfTime
from quantcli.progress import silent
from quantcli.search import search
from quantcli.search.countdown import Countdown, TimeBudget
from quantcli.search.judge import Trial
from quantcli.search.steps import Proposal
from tests.search.tables import goal_of, judged


@dataclass(frozen=True)
class Planner:
    time: float = 100
    lossy_time: float | None = None
    a_batch: float = 1e9
    layers = ("layer",)

    def with_lossy_connectors(self):
        return self.lossy_time and replace(self, time=self.lossy_time)


@dataclass(frozen=True)
class Recipe:
    planner: Planner
    taken: str = ""  # the first letter of each step
    moves: dict = field(default_factory=dict)
    plan = SimpleNamespace(layers={})


class Judge:
    """The loss is the product of the factors of what a recipe holds. A capital is a lossy one's."""

    def __init__(self, loss, count=8, **factors):
        self.loss = loss
        self.factors = factors
        self.batches = [None] * count

    def with_more(self, batches, progress):
        return Judge(self.loss, len(self.batches) + len(batches), **self.factors)

    def trial(self, recipe, progress, label):
        names = [*recipe.taken, *recipe.moves, *(["lossy"] if recipe.planner.time != 100 else [])]
        names += [f"{step}_after" for step in recipe.taken if recipe.moves]
        factors = [self.factors.get(name, 1) for name in names]
        if None in factors:
            raise OutOfTime
        loss = self.loss * np.prod(factors)
        return Trial(recipe, judged(loss, noises=loss * np.array([1, 1, 1, 1]), sqnr=7))


class Mixer:
    def __init__(self, start, ranking, goal):
        self.best = start

    def run(self, judge, progress):
        self.best = judge.trial(replace(self.best.recipe, moves={"raised": 1}), progress, "")
        return SimpleNamespace(detail="", frontier=["point"], out_of_reach=True)


def step(letter, times=1):
    def propose(recipe, study, progress):
        if recipe.taken.count(letter) < times:
            return Proposal(replace(recipe, taken=recipe.taken + letter), "", repeats=times > 1)
        return None

    return propose


@pytest.fixture
def searched(monkeypatch):
    steps = {"equalization": step("e"), "gptq": step("g"), "extremes": step("x", 3)}
    passes = []

    def rank_layers(start, judge, budget, progress):
        passes.append(budget)
        return SimpleNamespace(sqnrs={}, shares=dict)

    def timing(planner):
        times = np.array([planner.time])
        return SimpleNamespace(of=lambda plan: times, in_float=lambda: [planner.a_batch])

    monkeypatch.setattr(search, "STEPS", steps | {"adaround": step("a")})
    monkeypatch.setattr(search, "is_tunable", lambda *_: True)
    monkeypatch.setattr(search, "Timing", timing)
    monkeypatch.setattr(search, "rank_layers", rank_layers)
    monkeypatch.setattr(search, "MixedPrecision", Mixer)

    def run(judge, planner=None, sampled=0, fits=True, progress=silent, **settings):
        entry = SimpleNamespace(batch=None)
        study = SimpleNamespace(judged=[entry] * 8, sampled=[entry] * sampled)
        goal = goal_of(**settings)
        running = search.Search(
            Config(**settings),
            goal,
            study,
            judge,
            progress,
            budget=TimeBudget(a_trial=1),
            fits=fits,
        )
        outcome = running.run(Recipe(planner or Planner()))
        outcome.passes = passes[-1] if passes else None
        outcome.log = [f"{step['name']} {step['outcome']}" for step in outcome.steps]
        return outcome

    return run


def test_a_step_is_kept_unless_it_adds_loss_and_repeats_while_it_is_kept(searched):
    outcome = searched(Judge(0.1, g=1.01, x=0.9))
    assert outcome.recipe.taken == "exxx" and outcome.recipe.moves
    assert outcome.log[:3] == ["nearest rounding kept", "equalization kept", "gptq undone"]
    assert (outcome.steps[0]["loss"], outcome.steps[0]["sqnr"]) == (0.1, 7)
    assert outcome.frontier == ["point"] and outcome.out_of_reach
    assert not (outcome.out_of_time or outcome.lacked_samples)
    assert searched(Judge(0.1, x=2)).log.count("extremes undone") == 1


def test_a_costly_step_is_spared_where_the_goal_is_safely_met(searched, monkeypatch):
    monkeypatch.setattr(search, "COSTLY", {"gptq"})
    assert "g" in searched(Judge(100)).recipe.taken
    assert "g" not in searched(Judge(1e-9)).recipe.taken
    assert "g" in searched(Judge(1e-9), effort="thorough").recipe.taken


def test_unsmoothing_comes_after_the_layers_are_raised(searched, monkeypatch):
    monkeypatch.setitem(search.STEPS, "unsmoothing", step("u"))
    outcome = searched(Judge(0.1, u=2, u_after=0.25))
    assert outcome.log[-2:] == ["guard kept", "unsmoothing kept"]
    assert outcome.recipe.taken == "egxxxu"


def test_one_tunable_layer_is_enough_for_the_steps(searched, monkeypatch):
    monkeypatch.setattr(Planner, "layers", ("table", "product"))
    monkeypatch.setattr(search, "is_tunable", lambda _, layer: layer == "product")
    assert searched(Judge(0.1)).recipe.taken == "egxxx"
    monkeypatch.setattr(Planner, "layers", ("table",))
    assert searched(Judge(0.1)).recipe.taken == ""


def test_the_settings_say_which_steps_run(searched):
    assert searched(Judge(0.1), effort="thorough").recipe.taken == "egxxxa"
    assert searched(Judge(0.1), fits=False).log == ["nearest rounding kept", "guard kept"]
    without = searched(Judge(0.1), without=["gptq", "guard"])
    assert without.recipe.taken == "exxx" and not without.recipe.moves
    assert {"gptq skipped", "guard skipped"} < set(without.log)


@pytest.mark.parametrize(
    ("loss", "effort", "passes"),
    [(0.1, "balanced", 2), (2, "balanced", 6), (0.1, "thorough", 8), (0, "balanced", None)],
)
def test_ranking_gets_more_time_short_of_the_goal_and_none_if_no_answer_changed(
    searched, loss, effort, passes
):
    outcome = searched(Judge(loss), effort=effort)
    assert outcome.passes == passes
    assert outcome.log[-1] == ("guard kept" if passes else "guard skipped")


@pytest.mark.parametrize(
    ("loss", "growth", "time", "outcome"),
    [
        (2, 1.5, 90, "kept"),
        (2, 1.55, 90, "undone"),
        (0.1, 4, 90, "kept"),
        (0.1, 5, 90, "undone"),
        (2, 1, 101, None),
    ],
)
def test_a_faster_placement_is_kept_if_it_safely_meets_the_goal_or_pays(
    searched, loss, growth, time, outcome
):
    """A tenth of the time is worth 1 / 0.9^4 = 1.52 times the loss."""
    found = searched(Judge(loss, lossy=growth), Planner(lossy_time=time))
    assert {step["name"]: step["outcome"] for step in found.steps}.get("placement") == outcome
    assert found.recipe.planner.time == (time if outcome == "kept" else 100)
    assert found.log.count("equalization kept") == 1 and found.recipe.taken == "egxxx"


@pytest.mark.parametrize(
    ("loss", "a_batch", "sampled", "counts"),
    [
        (0.45, 1e8, 100, []),
        (0.46, 1e8, 100, [64]),
        (0.46, 4e9, 100, [15, 64]),
        (0.46, 2e10, 100, [20]),
        (0.46, 1e8, 3, []),
        (0.46, 1e8, 4, [12]),
    ],
)
def test_near_the_goal_more_batches_are_judged_as_far_as_the_models_cost_allows(
    searched, loss, a_batch, sampled, counts
):
    steps = searched(Judge(loss), Planner(a_batch=a_batch), sampled).steps
    details = [step["detail"] for step in steps if step["name"] == "more batches"]
    assert [int(detail.split()[5]) for detail in details] == counts


@pytest.mark.parametrize(
    ("raised", "after", "taken"), [(0.66, 0.5, "egxxx"), (0.68, 0.5, "exxx"), (0.66, 1, "exxx")]
)
def test_steps_are_taken_again_once_a_third_of_the_loss_is_gone(searched, raised, after, taken):
    outcome = searched(Judge(0.1, g=1.1, raised=raised, g_after=after))
    assert outcome.recipe.taken == taken and outcome.recipe.moves
    assert outcome.steps[-1]["detail"].startswith("again") == ("g" in taken)


@pytest.mark.parametrize(("stop", "taken"), [("lossy", "e"), ("x", "eg"), ("raised", "egxxx")])
def test_a_search_that_is_stopped_gives_its_best_recipe_so_far(searched, stop, taken):
    outcome = searched(Judge(0.1, **{stop: None}), Planner(lossy_time=90))
    assert outcome.out_of_time and outcome.log[-1] == "the rest skipped"
    assert outcome.recipe.taken == taken and not outcome.recipe.moves


class Display(list):
    expect = list.append

    def __call__(self, items, label, total=None):
        return items


def test_the_first_forecast_covers_every_stage_that_will_run(searched):
    display = Display()
    searched(Judge(0.1), progress=display)
    assert display[0] == 1 + 1.5 + 3 + 1.5 + 6 + 2 and len(display) == 6
    display.clear()
    searched(Judge(0.1), progress=display, effort="thorough", without=["guard", "gptq"])
    assert display[0] == 1 + 1.5 + 1.5 + 20


def test_the_stages_so_far_set_the_forecast_for_the_rest_and_the_check(monkeypatch):
    now = [100]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    display = Display()
    budget = TimeBudget(end=200, a_trial=2, afterwards=7)
    countdown = Countdown(["nearest rounding", "gptq", "verifying"], budget, display)
    for now[0], stage in [(100, "nearest rounding"), (105, "gptq"), (190, "verifying")]:
        countdown.begin(stage)
    countdown.begin("gptq")
    now[0] = 300
    countdown.begin("verifying")
    assert display == [6 * 2 + 7, 5 * 5 + 7, 10 + 7, 7]


def test_a_forecast_goes_by_the_mean_time_of_the_trials_so_far(monkeypatch):
    now = [0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    display = Display()
    countdown = Countdown(["gptq", "verifying"], TimeBudget(), display)
    now[0] = 30
    countdown.begin("verifying")
    assert display == [30 / 3 * 2]


@pytest.mark.parametrize(
    ("settings", "groups", "outcome"),
    [
        ({"calibration": "a.qcal"}, 2, "kept"),
        ({"calibration": "a.qcal"}, 0, "skipped"),
        ({"calibration": "a.qcal", "method": "minmax"}, 2, "skipped"),
        ({"calibration": "a.qcal", "without": ["equalization"]}, 2, "skipped"),
        ({}, 2, "skipped"),
    ],
)
def test_saved_statistics_alone_allow_only_equalization(monkeypatch, settings, groups, outcome):
    monkeypatch.setattr(search, "equalized", lambda *_: ("equalized", groups))
    found = search.without_samples("plain", Config(**settings))
    first, *others = found.steps
    assert (first["name"], first["outcome"]) == ("equalization", outcome)
    assert found.recipe == ("equalized" if outcome == "kept" else "plain")
    assert found.lacked_samples and {step["outcome"] for step in others} == {"skipped"}


def test_a_step_that_finds_nothing_to_change_is_listed_as_skipped(searched, monkeypatch):
    monkeypatch.setitem(search.STEPS, "gptq", lambda *_: Proposal(None, "nothing to do"))
    outcome = searched(Judge(0.1), without=["guard"])
    assert "gptq skipped" in outcome.log and outcome.recipe.taken == "exxx"
    assert not outcome.out_of_reach
