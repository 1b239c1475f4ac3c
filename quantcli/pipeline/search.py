"""Try each algorithm in turn, and keep it only if the model's outputs get no worse."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from quantcli.calibration.samples import Samples
from quantcli.calibration.statistics import TensorStatistics
from quantcli.config import Algorithm, Config
from quantcli.graph.edit import name_of
from quantcli.graph.layers import Layer, shared_weights
from quantcli.numerics.blocks import GGML
from quantcli.pipeline.equalize import equalized, observed_again
from quantcli.pipeline.guard import Trial, guard
from quantcli.pipeline.judge import Judge, Judgement
from quantcli.pipeline.observe import observe
from quantcli.pipeline.probe import Prober
from quantcli.pipeline.recipe import Recipe
from quantcli.pipeline.reserve import Numbered
from quantcli.pipeline.shelf import Shelved
from quantcli.planning.plan import FLOAT_WEIGHTS, INTEGER_INPUTS
from quantcli.progress import Progress
from quantcli.record import Step, StepOutcome
from quantcli.rounding.clipping import best_range
from quantcli.rounding.rounder import Rounder

_GLIMPSE_ONE_IN = 4


@dataclass
class Outcome:
    recipe: Recipe
    steps: list[Step] = field(default_factory=list)
    sensitivity: dict[str, float] = field(default_factory=dict)  # by Layer.key, in dB


class Search:
    """`batches` give the samples; the judge has others."""

    def __init__(
        self,
        recipe: Recipe,
        batches: Sequence[Shelved],
        judge: Judge,
        config: Config,
        progress: Progress,
    ) -> None:
        self._batches, self._judge, self._config, self._progress = batches, judge, config, progress
        self._outcome = Outcome(recipe)
        self._judgement = judge.of(recipe.build(progress, "Rounding"))
        self._record("nearest rounding", "kept", "the starting point", self._judgement)

    def run(self) -> Outcome:
        if any(_is_tunable(self._recipe, layer) for layer in self._recipe.planner.layers):
            self._equalize()
            self._clip()
            self._round("gptq", "error-compensated rounding", replace(self._rounder, gptq=True))
            if self._config.effort == "thorough":
                self._round(
                    "adaround", "gradient-based rounding", replace(self._rounder, adaround=True)
                )
            self._round(
                "bias-correction",
                "layers' means restored",
                replace(self._rounder, corrects_bias=True),
            )
        if self._wanted("guard"):
            self._guard()
        return self._outcome

    @property
    def _recipe(self) -> Recipe:
        return self._outcome.recipe

    @property
    def _rounder(self) -> Rounder:
        return self._recipe.rounder

    def _equalize(self) -> None:
        """It comes first, since it changes the samples that the other steps learn from."""
        if self._wanted("equalization"):
            candidate, groups = equalized(self._recipe, self._glimpse())
            if not groups:
                self._record("equalization", "skipped", "no tensor's channels were uneven enough")
            elif self._try(
                "equalization", f"{groups} group(s) of tensors rescaled", self._sampled(candidate)
            ):
                return
        self._outcome.recipe = self._sampled(self._recipe)

    def _glimpse(self) -> dict[str, TensorStatistics]:
        planner, choices = self._recipe.planner, self._recipe.plan.layers
        if not any(choice.precision in INTEGER_INPUTS for choice in choices.values()):
            return {}
        batches = self._load(self._batches[::_GLIMPSE_ONE_IN], "Equalizing")
        return observe(planner.model, planner.statistics, batches, self._judge.label, self._config)

    def _load(self, batches: Sequence[Shelved], label: str) -> Iterator[Numbered]:
        shown = self._progress(batches, label, len(batches))
        return (Numbered(number, "", batch.load()) for number, batch in enumerate(shown))

    def _sampled(self, recipe: Recipe) -> Recipe:
        planner, config, count = recipe.planner, self._config, len(self._batches)
        layers = [layer for layer in planner.layers if _is_tunable(recipe, layer)]
        samples = Samples(layers, count, config.sample_limit * 1e6, config.seed)
        batches = self._load(self._batches, "Sampling")
        rescaled = [name for name in recipe.origins if name in planner.statistics]
        seen = observe(
            planner.model, rescaled, batches, self._judge.label, config, samples, by_channel=False
        )
        rounder = Rounder(samples, shared_weights(planner.layers), seed=config.seed)
        return replace(observed_again(recipe, seen), rounder=rounder)

    def _clip(self) -> None:
        recipe, config = self._recipe, self._config
        planner, samples = recipe.planner, recipe.rounder.samples
        if config.method != "auto" or planner.target.wide_activations or samples is None:
            return
        readers: defaultdict[str, list[Layer]] = defaultdict(list)
        for layer in planner.layers:
            if recipe.plan.layers[layer.key].precision == "int8" and samples.source(layer):
                readers[name_of(layer.input or layer.node)].append(layer)
        free = [
            name
            for name in readers
            if name in planner.statistics and not planner.scales.is_set_by_rule(name)
        ]
        if free and self._wanted("clipping"):
            clips = {
                name: best_range(planner.statistics[name].span, readers[name], samples, config.seed)
                for name in self._progress(free, "Clipping", len(free))
            }
            self._try(
                "clipping",
                f"{len(clips)} range(s) chosen by output error",
                replace(recipe, clips=clips),
            )

    def _round(self, name: Algorithm, detail: str, rounder: Rounder) -> None:
        if self._wanted(name):
            self._try(name, detail, replace(self._recipe, rounder=rounder))

    def _guard(self) -> None:
        prober = Prober(self._recipe, self._judge, len(self._batches), self._config)
        self._outcome.sensitivity = prober.rank(self._progress)
        start = Trial(self._recipe, self._judgement)
        trial, detail = guard(start, self._judge, prober, self._progress)
        self._record("guard", "skipped" if trial is start else "kept", detail, trial.judgement)
        self._outcome.recipe = trial.recipe

    def _wanted(self, name: Algorithm) -> bool:
        if name in self._config.without:
            self._record(name, "skipped", "left out by --without")
        return name not in self._config.without

    def _try(self, name: Algorithm, detail: str, candidate: Recipe) -> bool:
        judgement = self._judge.of(candidate.build(self._progress, f"Trying {name}"))
        kept = not judgement.is_worse_than(self._judgement)
        self._record(name, "kept" if kept else "undone", detail, judgement)
        if kept:
            self._outcome.recipe, self._judgement = candidate, judgement
        return kept

    def _record(
        self, name: str, outcome: StepOutcome, detail: str, judgement: Judgement | None = None
    ) -> None:
        step = Step(name=name, outcome=outcome, detail=detail)
        if judgement and (sqnr := judgement.quality["sqnr"]) is not None:
            step["sqnr"] = sqnr
        if judgement and (language := judgement.quality.get("language_model")):
            step["detail"] += f"; KL divergence {language['kl_divergence']:.3g}"
        self._outcome.steps.append(step)


def _is_tunable(recipe: Recipe, layer: Layer) -> bool:
    """The ggml formats hold the values that their definition gives, and no others."""
    return layer.computes and recipe.plan.layers[layer.key].precision not in (*FLOAT_WEIGHTS, *GGML)
