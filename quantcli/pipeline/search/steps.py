"""Try each algorithm in turn, and keep it only if the model's outputs get no worse."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import dropwhile

from quantcli.config import Algorithm
from quantcli.graph.edit import name_of
from quantcli.graph.layers import Layer, shared_weights
from quantcli.pipeline.recipe import Recipe
from quantcli.pipeline.search.equalize import equalized, is_tunable, observed_again
from quantcli.pipeline.search.guard import Goal, Trial, guard, may_move
from quantcli.pipeline.search.judge import Judge, Judgement
from quantcli.pipeline.search.probe import Prober
from quantcli.pipeline.search.study import Study, loaded
from quantcli.progress import Progress
from quantcli.record import Step, StepOutcome
from quantcli.rounding.clipping import best_range
from quantcli.rounding.rounder import Rounder

_MASKING = 1 / 3  # of the noise. Layers with more of it can hide what a step does for the others.


@dataclass
class Outcome:
    recipe: Recipe
    steps: list[Step] = field(default_factory=list)
    sensitivity: dict[str, float] = field(default_factory=dict)  # by Layer.key, in dB


class Search:
    def __init__(self, recipe: Recipe, study: Study, judge: Judge, progress: Progress) -> None:
        self._study, self._judge, self._progress = study, judge, progress
        self._config = recipe.planner.config
        rounder = Rounder(study.samples, shared_weights(recipe.planner.layers), self._config.seed)
        self._recipe = replace(recipe, rounder=rounder)
        self._judgement = judge.of(self._recipe.build(progress, "Rounding"))
        self._steps: list[Step] = []
        self._undone: list[tuple[Algorithm, Recipe]] = []  # with what each was tried on
        self._record("nearest rounding", "kept", "the starting point", self._judgement)

    def run(self) -> Outcome:
        if any(is_tunable(self._recipe, layer) for layer in self._recipe.planner.layers):
            self._improve()
        if not self._wanted("guard"):
            return Outcome(self._recipe, self._steps)
        start = Trial(self._recipe, self._judgement)
        prober = Prober(self._recipe, self._judge, steers=may_move(start))
        prober.rank(self._progress)
        trial, detail = guard(start, self._judge, prober, self._progress)
        self._record("guard", "skipped" if trial is start else "kept", detail, trial.judgement)
        if _unmasks(start.judgement, trial.judgement) and (better := self._retried(trial)):
            trial, prober = better, Prober(better.recipe, self._judge, steers=False)
            prober.rank(self._progress)
        return Outcome(trial.recipe, self._steps, prober.sensitivities(trial.recipe.plan.layers))

    def _improve(self, first: Algorithm = "equalization") -> None:
        steps: dict[Algorithm, Callable[[], None]] = {
            "equalization": self._equalize,
            "clipping": self._clip,
            "gptq": lambda: self._round("gptq", "error-compensated rounding"),
            "adaround": lambda: self._round("adaround", "gradient-based rounding"),
            "bias-correction": lambda: self._round("bias-correction", "layers' means restored"),
        }
        for name in dropwhile(lambda name: name != first, steps):
            if name != "adaround" or self._config.effort == "thorough":
                steps[name]()

    def _retried(self, guarded: Trial) -> Trial | None:
        """Go back to the first step that was undone, with the guard's moves in place."""
        if not self._undone:
            return None
        (first, before), recorded = self._undone[0], len(self._steps)
        self._recipe = replace(before, moves=guarded.recipe.moves)
        self._judgement = self._judge.of(self._recipe.build(self._progress, "Trying again"))
        self._improve(first)
        goal = Goal(self._config)
        loses_goal = goal.is_met(guarded.judgement) and not goal.is_met(self._judgement)
        if loses_goal or not guarded.judgement.is_worse_than(self._judgement):
            del self._steps[recorded:]
            return None
        for step in self._steps[recorded:]:
            step["detail"] = f"again, after the guard: {step['detail']}"
        return Trial(self._recipe, self._judgement)

    def _equalize(self) -> None:
        if not self._wanted("equalization"):
            return
        candidate, groups = equalized(self._recipe, self._study.glimpse)
        if not groups:
            self._record("equalization", "skipped", "no tensor's channels were uneven enough")
            return
        batches = loaded(self._study.others, "Equalizing", self._progress)
        candidate = observed_again(candidate, batches, self._judge.label)
        self._try("equalization", f"{groups} group(s) of tensors rescaled", candidate)

    def _clip(self) -> None:
        recipe, planner = self._recipe, self._recipe.planner
        samples = recipe.rounder.samples
        if self._config.method != "auto" or planner.target.wide_activations or samples is None:
            return
        readers: defaultdict[str, list[Layer]] = defaultdict(list)
        for layer in planner.layers:
            name = name_of(layer.input or layer.node)
            is_free = name in planner.statistics and not planner.scales.is_set_by_rule(name)
            if (
                recipe.plan.layers[layer.key].precision == "int8"
                and is_free
                and samples.source(layer)
            ):
                readers[name].append(layer)
        if readers and self._wanted("clipping"):
            clips = {
                name: best_range(planner.statistics[name].span, layers, samples, self._config.seed)
                for name, layers in self._progress(readers.items(), "Clipping", len(readers))
            }
            detail = f"{len(clips)} range(s) chosen by output error"
            self._try("clipping", detail, replace(recipe, clips=clips))

    def _round(self, name: Algorithm, detail: str) -> None:
        if self._wanted(name):
            self._try(name, detail, replace(self._recipe, rounder=self._recipe.rounder.using(name)))

    def _wanted(self, name: Algorithm) -> bool:
        if name in self._config.without:
            self._record(name, "skipped", "left out by --without")
        return name not in self._config.without

    def _try(self, name: Algorithm, detail: str, candidate: Recipe) -> None:
        judgement = self._judge.of(candidate.build(self._progress, f"Trying {name}"))
        worse = judgement.is_worse_than(self._judgement)
        self._record(name, "undone" if worse else "kept", detail, judgement)
        if worse:
            self._undone.append((name, self._recipe))
        else:
            self._recipe, self._judgement = candidate, judgement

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
    if before.noise is None or after.noise is None:
        return False
    return after.noise < (1 - _MASKING) * before.noise
