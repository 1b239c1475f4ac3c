"""Try each algorithm in turn, keep it only if the model gets no worse, then mix precisions."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from quantcli.config.quantization import Algorithm, QuantizationSettings
from quantcli.deadline import OutOfTime, checking_deadline, deadline
from quantcli.evaluation.verdict import Estimate
from quantcli.planning.timing import Timing
from quantcli.progress import Progress
from quantcli.report_types import FrontierPoint, Step, StepOutcome
from quantcli.search.countdown import Countdown, TimeBudget
from quantcli.search.goal import Goal
from quantcli.search.judge import Judge, Judgement, Trial
from quantcli.search.mixed_precision import MixedPrecision
from quantcli.search.objective import TIME_WEIGHT
from quantcli.search.recipe import Recipe
from quantcli.search.rewrites import equalized, is_tunable
from quantcli.search.sensitivity import rank_layers
from quantcli.search.steps import AFTER_MIXING, COSTLY, REWRITES, STEPS, Proposal
from quantcli.search.study import Study

_MIXED_PRECISION: Algorithm = "guard"  # its name in --without, and among the report's steps
_MASKING = 1 / 3  # of the loss: layers with more of it can hide what a step does for the others

# Ranking layers may take this many runs on the judged batches. Where the goal is met, it only has
# to find the few layers that stand out.
_PASSES = 2
_PASSES_SHORT_OF_GOAL = 6
_THOROUGH = 4  # times as many

_SAFELY_MET = 2  # the loss could grow this many times, and the goal would still be met
_MOST_JUDGED = 64  # batches: twice as many would take only 30% off a judgement's error
# Multiply-adds in a run on the judged batches: about a second for each of the many steps, and
# several for each of mixed precision's few trials.
_WORK_FOR_STEPS = 6e10
_WORK_FOR_MIXED_PRECISION = 4e11


@dataclass
class Outcome:
    recipe: Recipe
    steps: list[Step] = field(default_factory=list)
    sensitivity: Mapping[str, float] = field(default_factory=dict)  # by Layer.key, in dB
    shares: Mapping[str, float] = field(default_factory=dict)  # of the loss, by Layer.key
    frontier: list[FrontierPoint] = field(default_factory=list)
    estimate: Estimate | None = None  # of the recipe's score, for the verdict to weigh
    lacked_samples: bool = False  # so the steps that learn from them were skipped
    out_of_reach: bool = False  # no mixed precision meets the goal
    out_of_time: bool = False


class Search:
    def __init__(
        self,
        config: QuantizationSettings,
        goal: Goal,
        study: Study,
        judge: Judge,
        progress: Progress,
        *,
        budget: TimeBudget,
        fits: bool = True,  # or else the batches only stand in for data, and no step uses them
    ) -> None:
        self._config = config
        self._goal = goal
        self._study = study
        self._judge = judge
        self._progress = checking_deadline(progress)
        self._end = budget.end
        self._fits = fits
        names = [name for name in STEPS if name != "adaround" or config.effort == "thorough"]
        self._rewrites = [name for name in names if name in REWRITES]
        self._names = [name for name in names if name not in AFTER_MIXING]
        self._last_names = [name for name in names if name in AFTER_MIXING]
        stages = ["nearest rounding", *(name for name in self._names if name not in config.without)]
        if _MIXED_PRECISION not in config.without:
            stages += ["ranking", "verifying"]
        self._countdown = Countdown(stages, budget, progress)
        self._steps: list[Step] = []
        self._undone: list[tuple[Algorithm, Recipe]] = []  # with what each was tried on

    def run(self, recipe: Recipe) -> Outcome:
        self._best = Outcome(recipe, self._steps)  # so far
        try:
            with deadline(self._end):
                self._search(recipe)
        except OutOfTime:
            self._record("the rest", "skipped", "--time-limit was reached")
            self._best.out_of_time = True
        return self._best

    def _search(self, recipe: Recipe) -> None:
        self._countdown.begin("nearest rounding")
        trial = self._keep(self._judge.trial(recipe, self._progress, "Rounding"))
        self._record("nearest rounding", "kept", "the starting point", trial.judgement)
        if self._fits and any(is_tunable(recipe, layer) for layer in recipe.planner.layers):
            trial = self._keep(self._placed(trial, self._improved(trial, self._rewrites)))
            trial = self._on_more_batches(trial, _WORK_FOR_STEPS)
            for name in self._names[len(self._rewrites) :]:
                trial = self._keep(self._improved(trial, [name]))
        if self._is_wanted(_MIXED_PRECISION):
            trial = self._on_more_batches(trial, _WORK_FOR_MIXED_PRECISION)
            mixed = self._mixed(trial)
            if self._undone and _unmasks(trial.judgement, mixed.judgement):
                mixed = self._keep(self._retried(mixed))
            if self._fits:
                self._keep(self._improved(mixed, self._last_names))

    def _keep(self, trial: Trial) -> Trial:
        self._best.recipe = trial.recipe
        score = trial.judgement.score
        self._best.estimate = None if score is None else Estimate(score, trial.judgement.samples)
        return trial

    def _improved(self, best: Trial, names: Iterable[Algorithm]) -> Trial:
        for name in filter(self._is_wanted, names):
            self._countdown.begin(name)
            is_safe = self._goal.loss_factor(best.judgement) >= _SAFELY_MET
            if name in COSTLY and is_safe and self._config.effort != "thorough":
                continue
            while proposal := STEPS[name](best.recipe, self._study, self._progress):
                trial = self._tried(name, proposal, best)
                best = trial or best
                if not (trial and proposal.repeats):
                    break
        return best

    def _tried(self, name: Algorithm, proposal: Proposal, best: Trial) -> Trial | None:
        """None unless the step is kept."""
        if proposal.recipe is None:
            self._record(name, "skipped", proposal.detail)
            return None
        trial = self._judge.trial(proposal.recipe, self._progress, f"Trying {name}")
        if proposal.trusted:
            is_worse = trial.judgement.is_clearly_worse_than(best.judgement)
        else:
            is_worse = trial.judgement.is_worse_than(best.judgement)
        self._record(name, "undone" if is_worse else "kept", proposal.detail, trial.judgement)
        if is_worse:
            self._undone.append((name, best.recipe))
            return None
        return trial

    def _placed(self, start: Trial, careful: Trial) -> Trial:
        """Integers between the convolutions are faster, but leave less to equalize. Try both.

        `careful` is `start` once equalized.
        """
        self._keep(careful)
        planner = start.recipe.planner.with_lossy_connectors()
        if planner is None:
            return careful
        recipe = replace(start.recipe, planner=planner)
        time_left = _time(recipe) / (_time(start.recipe) or math.inf)
        if not 0 < time_left < 1:
            return careful
        steps = len(self._steps)
        undone = len(self._undone)
        try:
            fast = self._judge.trial(recipe, self._progress, "Trying placement")
            fast = self._improved(fast, self._rewrites)
        finally:
            del self._steps[steps:]
            del self._undone[undone:]
        is_kept = self._is_safely_met(fast) or _pays(careful, fast, time_left)
        detail = "HardSwish and scalings between convolutions on integers"
        self._record("placement", "kept" if is_kept else "undone", detail, fast.judgement)
        return fast if is_kept else careful

    def _on_more_batches(self, trial: Trial, work: float) -> Trial:
        """Near the goal, few batches would keep a harmful step, or stop at the first lucky trial.

        The sampled batches may serve: they shaped the weights, but most of the loss comes from
        rounding activations.
        """
        if self._is_safely_met(trial):
            return trial
        a_batch = max(Timing(trial.recipe.planner).in_float()[0], 1)
        count = min(int(work / a_batch), _MOST_JUDGED)
        judged = len(self._judge.batches)
        more = [*self._study.judged, *self._study.sampled][judged:count]
        if len(more) < judged / 2:
            return trial
        self._judge = self._judge.with_more([entry.batch for entry in more], self._progress)
        trial = self._judge.trial(trial.recipe, self._progress, "Judging on more batches")
        detail = f"the same model, judged on {judged + len(more)} batches from here on"
        self._record("more batches", "kept", detail, trial.judgement)
        return self._keep(trial)

    def _mixed(self, start: Trial) -> Trial:
        is_met = self._goal.is_met(start.judgement)
        if is_met and start.judgement.loss == 0:
            self._record(_MIXED_PRECISION, "skipped", "no answer changed", start.judgement)
            return start
        passes = _PASSES if is_met else _PASSES_SHORT_OF_GOAL
        if self._config.effort == "thorough":
            passes *= _THOROUGH
        self._countdown.begin("ranking")
        sensitivities = rank_layers(start, self._judge, passes, self._progress)
        self._countdown.begin("verifying")
        mixer = MixedPrecision(start, sensitivities, self._goal)
        try:
            allocation = mixer.run(self._judge, self._progress)
        finally:
            trial = self._keep(mixer.best)
        outcome: StepOutcome = "skipped" if trial is start else "kept"
        self._record(_MIXED_PRECISION, outcome, allocation.detail, trial.judgement)
        sqnrs = sensitivities.sqnrs
        self._best = replace(
            self._best,
            sensitivity={x.key: sqnrs[x] for x in sqnrs if x.key not in trial.recipe.moves},
            shares=sensitivities.shares(trial.recipe.plan.layers),
            frontier=allocation.frontier,
            out_of_reach=allocation.out_of_reach,
        )
        return trial

    def _retried(self, mixed: Trial) -> Trial:
        """Go back to the first step that was undone, with the raised layers in place."""
        first, before = self._undone[0]
        steps = len(self._steps)
        try:
            recipe = replace(before, moves=mixed.recipe.moves)
            trial = self._judge.trial(recipe, self._progress, "Trying again")
            trial = self._improved(trial, self._names[self._names.index(first) :])
            again = self._steps[steps:]
        finally:
            del self._steps[steps:]
        loses_goal = self._goal.is_met(mixed.judgement) and not self._goal.is_met(trial.judgement)
        if loses_goal or not mixed.judgement.is_worse_than(trial.judgement):
            return mixed
        for step in again:
            self._steps.append({**step, "detail": f"again, with layers raised: {step['detail']}"})
        return trial

    def _is_safely_met(self, trial: Trial) -> bool:
        return self._goal.loss_factor(trial.judgement) >= _SAFELY_MET

    def _is_wanted(self, name: Algorithm) -> bool:
        if name in self._config.without:
            self._record(name, "skipped", "left out by --without")
        return name not in self._config.without

    def _record(
        self, name: str, outcome: StepOutcome, detail: str, judgement: Judgement | None = None
    ) -> None:
        step = Step(name=name, outcome=outcome, detail=detail)
        if judgement and (sqnr := judgement.quality["sqnr"]) is not None:
            step["sqnr"] = sqnr
        if judgement and judgement.loss is not None:
            step["loss"] = judgement.loss
        self._steps.append(step)


def _time(recipe: Recipe) -> float:
    return float(Timing(recipe.planner).of(recipe.plan).mean())


def _pays(slower: Trial, faster: Trial, time_left: float) -> bool:
    """Whether taking this share of the time is worth the loss that it adds, by the objective."""
    return (faster.judgement.loss or 0) * time_left**TIME_WEIGHT <= (slower.judgement.loss or 0)


def _unmasks(before: Judgement, after: Judgement) -> bool:
    if before.loss is None or after.loss is None:
        return False
    return after.loss < (1 - _MASKING) * before.loss


def without_samples(recipe: Recipe, config: QuantizationSettings) -> Outcome:
    """Only equalization can run on statistics alone, and nothing then checks it."""
    unlisted = {"adaround", "centring", "extremes", *COSTLY, *AFTER_MIXING}
    names = [name for name in (*STEPS, _MIXED_PRECISION) if name not in unlisted]
    steps = [Step(name=name, outcome="skipped", detail="needs --data") for name in names]
    if config.method == "auto" and "equalization" not in config.without and config.calibration:
        candidate, groups = equalized(recipe, {})
        if groups:
            detail = f"{groups} group(s) of tensors rescaled; unchecked without --data"
            recipe = candidate
            steps[0] = Step(name="equalization", outcome="kept", detail=detail)
    return Outcome(recipe, steps, lacked_samples=True)
