"""Gather gradients on some of the sampled batches, and turn them into a recipe's ranges."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from quantcli.algorithms.backward import Backward
from quantcli.algorithms.task_ranges import GradientHistogram, best_silu_ranges, best_task_range
from quantcli.arrays import Batch
from quantcli.calibration.expose import expose
from quantcli.data.split import Kept
from quantcli.graph.draws import with_fixed_draws
from quantcli.graph.edit import all_values, name_of
from quantcli.graph.flow import silu_of
from quantcli.graph.signature import Signature, returns_cache
from quantcli.numerics.affine import Range
from quantcli.progress import Progress
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.options import without_arena
from quantcli.search.recipe import Recipe
from quantcli.search.salience import salience
from quantcli.search.study import Study, loaded

# The time goes by the count of rounded values: about a second for each 25 million.
_MOST_VALUES = 3e8
_FEWEST_BATCHES = 8  # on fewer, a range would clip what they happen to lack
_MOST_BATCHES = 32
_SIGNS = np.array([-1, 1], np.float32)


class _Silu(NamedTuple):
    """Its tensors' names."""

    before: str
    gate: str


def ranges_by_gradient(recipe: Recipe, study: Study, progress: Progress) -> dict[str, Range]:
    planner = recipe.planner
    free = _free_tensors(recipe)
    a_batch = sum(planner.statistics[name].size for name in free)
    count = int(min(_MOST_VALUES / max(a_batch, 1), _MOST_BATCHES, len(study.sampled)))
    if count < _FEWEST_BATCHES:
        return {}
    silus = _integer_silus(planner.model, free)
    # Where each histogram's gradients are taken, and whose values it is binned by.
    binned_by = {name: name for name in sorted(free.difference(*silus.values()))}
    binned_by |= {after: silu.before for after, silu in silus.items()}
    histograms = _gather(recipe, study, binned_by, study.sampled[:count], progress)
    ranges: dict[str, Range] = {}
    for name, histogram in progress(histograms.items(), "Choosing ranges", len(histograms)):
        if histogram.is_usable and name in silus:
            ranges[silus[name].before], ranges[name] = best_silu_ranges(histogram)
            ranges[silus[name].gate] = (0, 1)
        elif histogram.is_usable:
            ranges[name] = best_task_range(histogram)
    return ranges


def _gather(
    recipe: Recipe,
    study: Study,
    binned_by: Mapping[str, str],
    batches: Sequence[Kept],
    progress: Progress,
) -> dict[str, GradientHistogram]:
    model = recipe.planner.model
    ports = [name_of(value) for value in model.graph.outputs if not returns_cache(name_of(value))]
    outputs = study.task.outputs or ports
    backward = Backward(model, outputs, binned_by)
    statistics = recipe.planner.statistics
    histograms = {
        name: GradientHistogram(statistics[source].span)
        for name, source in binned_by.items()
        if name in backward.reached
    }
    if not histograms:
        return {}
    needed = backward.needed
    shown = {*outputs, *needed, *(binned_by[name] for name in histograms)}
    runtime = OnnxRuntime(study.observe.label, threads=study.observe.config.threads)
    session = runtime.adjusted(without_arena).open(with_fixed_draws(expose(model, shown)[0]))
    signature = Signature(model)
    random = np.random.default_rng(recipe.rounder.seed)

    def trace(batch: Batch) -> None:
        """A batch's inner tensors can fill a gigabyte, so they go before the next one's come."""
        tensors = {**batch, **session.run(batch)}
        if not all(tensors[name].size for name in needed):
            return
        answers = {name: tensors[name] for name in outputs}
        answers = {name: array for name, array in answers.items() if isinstance(array, np.ndarray)}
        with np.errstate(all="ignore"):  # a histogram that is not finite goes unused
            weights = salience(study.task, batch, answers, signature.padding(batch))
            seeds = {
                name: array * random.choice(_SIGNS, array.shape) for name, array in weights.items()
            }
            for name, gradient in backward.run(tensors, seeds):
                histograms[name].add(tensors[binned_by[name]], gradient)

    for _, _, batch in loaded(batches, "Tracing gradients", progress):
        trace(batch)
    return histograms


def _free_tensors(recipe: Recipe) -> set[str]:
    """Those that the plan rounds on a grid of their own, which no rule has set."""
    plan = recipe.plan
    free = set()
    for name, scale in plan.scales.items():
        tensor = recipe.planner.statistics.get(name)
        is_own = name not in plan.wiring.shares and name not in plan.joins
        is_fixed = scale.method.startswith("fixed") or not recipe.planner.scales.is_automatic(name)
        if tensor and tensor.span[0] < tensor.span[1] and is_own and not is_fixed:
            free.add(name)
    return free


def _integer_silus(model: ir.Model, free: set[str]) -> dict[str, _Silu]:
    """By their results: those whose three tensors are all free."""
    found = {}
    for value in all_values(model):
        if nodes := silu_of(value):
            gate, after = (name_of(node.outputs[0]) for node in nodes)
            if {name_of(value), gate, after} <= free and name_of(value) not in found:
                found[after] = _Silu(name_of(value), gate)
    return found
