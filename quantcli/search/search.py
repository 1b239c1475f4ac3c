"""Try each algorithm in turn, keep it only if the outputs get no worse, then allocate precision."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from quantcli.config.quantization import Algorithm, QuantizationSettings
from quantcli.progress import Progress
from quantcli.report_types import FrontierPoint, Step, StepOutcome
from quantcli.search.allocator import Allocator
from quantcli.search.deadline import OutOfTime
from quantcli.search.goal import Goal
from quantcli.search.judge import Judge, Judgement, Trial
from quantcli.search.predictions import float_time, predicted_time
from quantcli.search.recipe import Recipe
from quantcli.search.sensitivity import SensitivityAnalyzer
from quantcli.search.steps import STEPS, Proposal, equalized, is_tunable
from quantcli.search.study import Study

_MASKING = 1 / 3  # of the noise. Layers with more of it can hide what a step does for the others.
_TRADE = 4  # each 1% of time that placement saves may add this many percent to the loss
# The sensitivity analysis may take this many runs on the judge's batches.
_PASSES, _PASSES_SHORT_OF_GOAL, _THOROUGH = 2, 6, 4
_SAFELY_MET = 2  # the loss could grow this many times, and the goal would still be met
_MOST_JUDGED = 64
_WORK_FOR_STEPS, _WORK_FOR_THE_GUARD = 6e10, 4e11  # multiply-adds in a run on the judged batches


@dataclass
class Outcome:
    recipe: Recipe
    steps: list[Step] = field(default_factory=list)
    sensitivity: Mapping[str, float] = field(default_factory=dict)  # by Layer.key, in dB
    shares: Mapping[str, float] = field(default_factory=dict)  # of the loss, by Layer.key
    frontier: list[FrontierPoint] = field(default_factory=list)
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
        fits: bool = True,  # or else the batches only stand in for data, and steer just the guard
    ) -> None:
        self._config, self._goal, self._fits = config, goal, fits
        self._study, self._judge, self._progress = study, judge, progress
        self._steps: list[Step] = []
        self._undone: list[tuple[Algorithm, Recipe]] = []  # with what each was tried on

    def run(self, recipe: Recipe) -> Outcome:
        self._best = recipe  # so far
        try:
            return self._search(recipe)
        except OutOfTime:
            self._record("the rest", "skipped", "--time-limit was reached")
            return Outcome(self._best, self._steps, out_of_time=True)

    def _search(self, recipe: Recipe) -> Outcome:
        start = self._judge.trial(recipe, self._progress, "Rounding")
        self._record("nearest rounding", "kept", "the starting point", start.judgement)
        if self._fits and any(is_tunable(recipe, layer) for layer in recipe.planner.layers):
            start = self._equalized(start)
            self._best = start.recipe
            start = self._on_more_batches(start, _WORK_FOR_STEPS)
            for trial in self._improvements(start, list(STEPS)[1:]):
                start, self._best = trial, trial.recipe
        if not self._wanted("guard"):
            return Outcome(start.recipe, self._steps)
        start = self._on_more_batches(start, _WORK_FOR_THE_GUARD)
        outcome, guarded = self._allocate(start)
        if self._undone and _unmasks(start.judgement, guarded.judgement):
            self._best = self._retried(guarded).recipe
        return replace(outcome, recipe=self._best)

    def _equalized(self, start: Trial) -> Trial:
        """Integers between the convolutions are faster, but leave less to equalize. Try both."""
        *_, careful = start, *self._improvements(start, ["equalization"])
        planner = start.recipe.planner.with_lossy_connectors()
        recipe = replace(start.recipe, planner=planner or start.recipe.planner)
        if not planner or (time := predicted_time(recipe)) >= predicted_time(start.recipe):
            return careful
        self._best, recorded, undone = careful.recipe, len(self._steps), len(self._undone)
        fast = self._judge.trial(recipe, self._progress, "Trying placement")
        *_, fast = fast, *self._improvements(fast, ["equalization"])
        del self._steps[recorded:], self._undone[undone:]
        allowed = (careful.judgement.loss or 0) * (predicted_time(start.recipe) / time) ** _TRADE
        kept = (fast.judgement.loss or 0) <= allowed or self._goal.is_met(fast.judgement)
        detail = "HardSwish and scalings between convolutions on integers"
        self._record("placement", "kept" if kept else "undone", detail, fast.judgement)
        return fast if kept else careful

    def _improvements(self, best: Trial, names: Iterable[Algorithm]) -> Iterator[Trial]:
        for name in names:
            if (name == "adaround" and self._config.effort != "thorough") or not self._wanted(name):
                continue
            while proposal := STEPS[name](best.recipe, self._study, self._progress):
                if trial := self._kept(name, proposal, best):
                    yield (best := trial)
                if not (trial and proposal.repeats):
                    break

    def _kept(self, name: Algorithm, proposal: Proposal, best: Trial) -> Trial | None:
        if proposal.recipe is None:
            self._record(name, "skipped", proposal.detail)
            return None
        trial = self._judge.trial(proposal.recipe, self._progress, f"Trying {name}")
        new, old = trial.judgement, best.judgement
        worse = new.is_clearly_worse_than(old) if proposal.trusted else new.is_worse_than(old)
        self._record(name, "undone" if worse else "kept", proposal.detail, new)
        if worse:
            self._undone.append((name, best.recipe))
        return None if worse else trial

    def _on_more_batches(self, start: Trial, work: float) -> Trial:
        """Near the goal, few batches would keep a harmful step, or stop at the first lucky trial.

        The sampled batches may serve: they shaped the weights, but most of the loss comes from
        rounding activations.
        """
        judged, first = len(self._judge.batches), len(self._study.judged)
        most = min(int(work / max(float_time(start.recipe.planner), 1)), _MOST_JUDGED)
        more = self._study.sampled[judged - first : max(most - first, 0)]
        if self._goal.loss_factor(start.judgement) >= _SAFELY_MET or len(more) < judged / 2:
            return start
        self._judge = self._judge.with_more([entry.batch for entry in more], self._progress)
        start = self._judge.trial(start.recipe, self._progress, "Judging on more batches")
        detail = f"the same model, judged on {judged + len(more)} batches from here on"
        self._record("more batches", "kept", detail, start.judgement)
        return start

    def _allocate(self, start: Trial) -> tuple[Outcome, Trial]:
        passes = _PASSES if self._goal.is_met(start.judgement) else _PASSES_SHORT_OF_GOAL
        passes *= _THOROUGH if self._config.effort == "thorough" else 1
        analyzer = SensitivityAnalyzer(start, self._judge, passes)
        analyzer.rank(self._progress)
        allocator = Allocator(start, self._goal, self._judge, analyzer, self._progress)
        try:
            trial, detail, shares, frontier, out_of_reach = allocator.run()
        finally:
            self._best = allocator.best.recipe
        self._record("guard", "skipped" if trial is start else "kept", detail, trial.judgement)
        unmoved = (layer for layer in analyzer.layers if layer.key not in trial.recipe.moves)
        sensitivity = {x.key: sqnr for x in unmoved if (sqnr := analyzer.sqnr(x)) is not None}
        return Outcome(
            trial.recipe, self._steps, sensitivity, shares, frontier, out_of_reach=out_of_reach
        ), trial

    def _retried(self, guarded: Trial) -> Trial:
        """Go back to the first step that was undone, with the guard's moves in place."""
        (first, before), steps, self._steps = self._undone[0], self._steps, []
        try:
            trial = self._judge.trial(
                replace(before, moves=guarded.recipe.moves), self._progress, "Trying again"
            )
            *_, trial = trial, *self._improvements(trial, list(STEPS)[list(STEPS).index(first) :])
        finally:
            again, self._steps = self._steps, steps
        loses_goal = self._goal.is_met(guarded.judgement) and not self._goal.is_met(trial.judgement)
        if loses_goal or not guarded.judgement.is_worse_than(trial.judgement):
            return guarded
        for step in again:
            steps.append({**step, "detail": f"again, after the guard: {step['detail']}"})
        return trial

    def _wanted(self, name: Algorithm) -> bool:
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


def _unmasks(before: Judgement, after: Judgement) -> bool:
    if before.loss is None or after.loss is None:
        return False
    return after.loss < (1 - _MASKING) * before.loss


def without_samples(recipe: Recipe, config: QuantizationSettings) -> Outcome:
    """Only equalization can run on statistics alone, and nothing then checks it."""
    names = [name for name in (*STEPS, "guard") if name not in ("adaround", "extremes")]
    steps = [Step(name=name, outcome="skipped", detail="needs --data") for name in names]
    if config.method == "auto" and "equalization" not in config.without and config.calibration:
        candidate, groups = equalized(recipe, {})
        if groups:
            detail = f"{groups} group(s) of tensors rescaled; unchecked without --data"
            recipe, steps[0] = candidate, Step(name="equalization", outcome="kept", detail=detail)
    return Outcome(recipe, steps, lacked_samples=True)
