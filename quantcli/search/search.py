"""Try each algorithm in turn, keep it only if the outputs get no worse, then allocate precision."""

import itertools
from dataclasses import dataclass, field, replace

from quantcli.algorithms.rounder import Rounder
from quantcli.config.parts import Algorithm, QuantizationSettings
from quantcli.graph.layers import shared_weights
from quantcli.planning.planner import Planner
from quantcli.progress import Progress
from quantcli.record import Step, StepOutcome
from quantcli.search.allocator import Trial, allocate
from quantcli.search.goal import Goal
from quantcli.search.judge import Judge, Judgement
from quantcli.search.recipe import Recipe
from quantcli.search.sensitivity import SensitivityAnalyzer
from quantcli.search.steps import STEPS, equalized, is_tunable
from quantcli.search.study import Study

_MASKING = 1 / 3  # of the noise. Layers with more of it can hide what a step does for the others.


@dataclass
class Outcome:
    recipe: Recipe
    steps: list[Step] = field(default_factory=list)
    sensitivity: dict[str, float] = field(default_factory=dict)  # by Layer.key, in dB
    lacked_samples: bool = False  # so the steps that learn from them were skipped
    out_of_reach: bool = False  # no mixed precision meets the goal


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

    def run(self, planner: Planner) -> Outcome:
        rounder = Rounder(self._study.samples, shared_weights(planner.layers), self._config.seed)
        start = self._trial(Recipe(planner, rounder), "Rounding")
        self._record("nearest rounding", "kept", "the starting point", start.judgement)
        if self._fits and any(is_tunable(start.recipe, layer) for layer in planner.layers):
            start = self._improve(start)
        if not self._wanted("guard"):
            return Outcome(start.recipe, self._steps)
        goal = self._goal
        steers = goal.wants_cheap_upgrades(start.judgement) or not goal.is_met(start.judgement)
        analyzer = self._ranked(start.recipe, steers)
        trial, detail, out_of_reach = allocate(start, goal, self._judge, analyzer, self._progress)
        self._record("guard", "skipped" if trial is start else "kept", detail, trial.judgement)
        if _unmasks(start.judgement, trial.judgement) and (better := self._retried(trial)):
            trial, analyzer = better, self._ranked(better.recipe, steers=False)
        sensitivity = analyzer.sensitivities(trial.recipe.plan.layers)
        return Outcome(trial.recipe, self._steps, sensitivity, out_of_reach=out_of_reach)

    def _improve(self, best: Trial, first: Algorithm = "equalization") -> Trial:
        for name in itertools.dropwhile(lambda name: name != first, STEPS):
            if (name == "adaround" and self._config.effort != "thorough") or not self._wanted(name):
                continue
            proposal = STEPS[name](best.recipe, self._study, self._progress)
            if proposal and proposal.recipe is None:
                self._record(name, "skipped", proposal.detail)
            elif proposal and proposal.recipe:
                trial = self._trial(proposal.recipe, f"Trying {name}")
                worse = trial.judgement.is_worse_than(best.judgement)
                self._record(name, "undone" if worse else "kept", proposal.detail, trial.judgement)
                if worse:
                    self._undone.append((name, best.recipe))
                else:
                    best = trial
        return best

    def _retried(self, guarded: Trial) -> Trial | None:
        """Go back to the first step that was undone, with the guard's moves in place."""
        if not self._undone:
            return None
        (first, before), recorded = self._undone[0], len(self._steps)
        trial = self._trial(replace(before, moves=guarded.recipe.moves), "Trying again")
        trial, is_met = self._improve(trial, first), self._goal.is_met
        loses_goal = is_met(guarded.judgement) and not is_met(trial.judgement)
        if loses_goal or not guarded.judgement.is_worse_than(trial.judgement):
            del self._steps[recorded:]
            return None
        for step in self._steps[recorded:]:
            step["detail"] = f"again, after the guard: {step['detail']}"
        return trial

    def _trial(self, recipe: Recipe, label: str) -> Trial:
        return Trial(recipe, self._judge.of(recipe.build(self._progress, label)))

    def _ranked(self, recipe: Recipe, steers: bool) -> SensitivityAnalyzer:
        thorough = self._config.effort == "thorough"
        analyzer = SensitivityAnalyzer(recipe, self._judge, steers, thorough)
        analyzer.rank(self._progress)
        return analyzer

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
        if judgement and (language := judgement.quality.get("language_model")):
            step["detail"] += f"; KL divergence {language['kl_divergence']:.3g}"
        self._steps.append(step)


def _unmasks(before: Judgement, after: Judgement) -> bool:
    if before.loss is None or after.loss is None:
        return False
    return after.loss < (1 - _MASKING) * before.loss


def without_samples(recipe: Recipe, config: QuantizationSettings) -> Outcome:
    """Only equalization can run on statistics alone, and nothing then checks it."""
    names = [name for name in (*STEPS, "guard") if name != "adaround"]
    steps = [Step(name=name, outcome="skipped", detail="needs --data") for name in names]
    if config.method == "auto" and "equalization" not in config.without and config.calibration:
        candidate, groups = equalized(recipe, {})
        if groups:
            detail = f"{groups} group(s) of tensors rescaled; unchecked without --data"
            recipe, steps[0] = candidate, Step(name="equalization", outcome="kept", detail=detail)
    return Outcome(recipe, steps, lacked_samples=True)
