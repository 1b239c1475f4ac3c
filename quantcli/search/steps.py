"""The algorithms behind one interface: each proposes a changed recipe, for the search to judge."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from quantcli.algorithms.clipping import best_range
from quantcli.algorithms.residuals import with_surviving_values
from quantcli.calibration.ranges import choose_range
from quantcli.config.quantization import Algorithm, QuantizationSettings
from quantcli.graph.edit import all_values, name_of
from quantcli.graph.flow import around_convolutions, sensitive_range
from quantcli.graph.layers import Layer
from quantcli.numerics.affine import Range
from quantcli.progress import Progress
from quantcli.search.recipe import Recipe
from quantcli.search.rewrites import centred, equalized, observed_again, unsmoothed
from quantcli.search.study import Study, loaded
from quantcli.search.task_ranges import ranges_by_gradient

_PARTS = 4  # of the feature maps, by depth
_FEWEST_IN_A_PART = 8


class Proposal(NamedTuple):
    recipe: Recipe | None  # None: the algorithm found nothing to change
    detail: str
    trusted: bool = False  # it seldom harms, so only a clear loss undoes it
    repeats: bool = False  # if it is kept, the algorithm may have more to propose


# An algorithm that does not apply to the recipe gives None, and the report does not list it.
Propose: TypeAlias = Callable[[Recipe, Study, Progress], Proposal | None]


def _centre(recipe: Recipe, study: Study, progress: Progress) -> Proposal | None:
    candidate = centred(recipe)
    if candidate is None:
        return None
    detail = f"{len(candidate.centres)} tensor(s) with their channels' offsets taken out"
    return Proposal(_with_histograms(candidate, study, progress, "Centring"), detail)


def _equalize(recipe: Recipe, study: Study, progress: Progress) -> Proposal:
    candidate, groups = equalized(recipe, study.fit_statistics)
    if not groups:
        return Proposal(None, "no tensor's channels were uneven enough")
    detail = f"{groups} group(s) of tensors rescaled"
    return Proposal(_with_histograms(candidate, study, progress, "Equalizing"), detail)


def _with_histograms(recipe: Recipe, study: Study, progress: Progress, label: str) -> Recipe:
    # A range from the extremes needs no histogram, and the report's picture only a rough one.
    plain = all(scale.method == "minmax" for scale in recipe.plan.scales.values())
    batches = loaded(study.others[: 1 if plain else None], label, progress)
    return observed_again(recipe, batches, study.observe)


def _unsmooth(recipe: Recipe, study: Study, progress: Progress) -> Proposal | None:
    """A scale for each token mends the same outliers, and leaves the weights as they were."""
    candidate, count = unsmoothed(recipe)
    return Proposal(candidate, f"{count} Mul(s) dropped before raised layers") if count else None


def _keep_extremes(recipe: Recipe, study: Study, progress: Progress) -> Proposal | None:
    """Least squared error clips rare large values, which late in a detector are the objects.

    Early on they are only sharp edges, so each proposal goes one part further back.
    """
    planner = recipe.planner
    maps = around_convolutions(recipe.planner.layers)
    whole = {
        name: choose_range(tensor, "minmax", QuantizationSettings(), sensitive_range(value))
        for value in all_values(planner.model)
        if value in maps and (name := name_of(value)) in recipe.plan.scales
        if (tensor := planner.statistics.get(name)) and planner.scales.is_automatic(name)
    }
    clipped = [name for name, span in whole.items() if recipe.clips.get(name) != span]
    if not clipped or planner.target.wide_activations:
        return None
    part = clipped[-max(math.ceil(len(whole) / _PARTS), _FEWEST_IN_A_PART) :]
    clips = {**recipe.clips, **{name: whole[name] for name in part}}
    detail = f"{len(whole) - len(clipped) + len(part)} of {len(whole)} range(s) left unclipped"
    return Proposal(replace(recipe, clips=clips), detail, repeats=True)


def _clip(recipe: Recipe, study: Study, progress: Progress) -> Proposal | None:
    planner = recipe.planner
    samples = recipe.rounder.samples
    if planner.target.wide_activations or samples is None:
        return None
    readers: defaultdict[str, list[Layer]] = defaultdict(list)
    for layer in planner.layers:
        name = name_of(layer.input or layer.node)
        is_free = name in planner.statistics and planner.scales.is_automatic(name)
        if recipe.plan.layers[layer.key].format.static and is_free and samples.source(layer):
            readers[name].append(layer)
    clips = {}
    for name, layers in progress(readers.items(), "Clipping", len(readers)):
        span = planner.statistics[name].span
        steps = recipe.plan.layers[layers[0].key].format.input_steps
        clips[name] = best_range(span, steps, layers, samples, recipe.rounder.seed)
    clips |= _residual_ranges(recipe, study, progress)
    detail = f"{len(clips)} range(s) chosen by output error"
    return Proposal(replace(recipe, clips={**recipe.clips, **clips}), detail) if clips else None


def _residual_ranges(recipe: Recipe, study: Study, progress: Progress) -> dict[str, Range]:
    planner = recipe.planner
    free = set(filter(planner.scales.is_automatic, recipe.plan.wiring.written))
    model, surviving = with_surviving_values(planner.model, free)
    if not surviving:
        return {}
    batches = loaded(study.others, "Clipping residuals", progress)
    seen = study.observe(model, surviving.values(), batches, by_channel=False)
    ranges = {}
    for name, tensor in ((name, seen.get(alias)) for name, alias in surviving.items()):
        if tensor and tensor.count and name in planner.statistics:
            low, high = choose_range(tensor, "mse", QuantizationSettings())
            ranges[name] = low, min(high, planner.statistics[name].span[1])
    return ranges


def _fit_ranges_to_task(recipe: Recipe, study: Study, progress: Progress) -> Proposal | None:
    if recipe.planner.target.wide_activations:
        return None
    clips = ranges_by_gradient(recipe, study, progress)
    if not clips:
        return None
    detail = f"{len(clips)} range(s) chosen by their effect on the task"
    return Proposal(replace(recipe, clips={**recipe.clips, **clips}), detail)


def _rounding(name: Algorithm, detail: str) -> Propose:
    """The work is done by `round_layers`, as the recipe is built."""
    return lambda recipe, *_: Proposal(
        replace(recipe, rounder=recipe.rounder.using(name)), detail, trusted=True
    )


def _correct_biases(recipe: Recipe, study: Study, progress: Progress) -> Proposal | None:
    if not any(layer.takes_bias for layer in recipe.planner.layers):
        return Proposal(None, "no layer has a bias")
    return _rounding("bias-correction", "layers' means restored")(recipe, study, progress)


STEPS: dict[Algorithm, Propose] = {  # in the order that they are tried
    "centring": _centre,
    "equalization": _equalize,
    "gptq": _rounding("gptq", "rounding errors compensated through the Hessian"),
    "clipping": _clip,
    "extremes": _keep_extremes,
    "task-ranges": _fit_ranges_to_task,
    "adaround": _rounding("adaround", "gradient-based rounding"),
    "bias-correction": _correct_biases,
    "unsmoothing": _unsmooth,
}
REWRITES: tuple[Algorithm, ...] = ("centring", "equalization")  # later steps build on their graph
AFTER_MIXING: tuple[Algorithm, ...] = ("unsmoothing",)
COSTLY: frozenset[Algorithm] = frozenset({"task-ranges"})  # not for a goal that is safely met
