"""From a source model, and data or saved statistics, to a recipe."""

from collections import deque
from dataclasses import dataclass
from pathlib import Path

from quantcli.calibration.qcal import read_qcal
from quantcli.calibration.statistics import Statistics
from quantcli.calibration.watched import watched_tensors
from quantcli.config import Config
from quantcli.data.stream import BatchStream
from quantcli.errors import InputError
from quantcli.evaluation.error import Metric
from quantcli.graph.fingerprint import fingerprint
from quantcli.graph.layers import find_layers
from quantcli.graph.load import Source
from quantcli.graph.prepare import prepare
from quantcli.numerics.blocks import GGML
from quantcli.pipeline.observe import observe
from quantcli.pipeline.recipe import Recipe
from quantcli.pipeline.reserve import Reserve
from quantcli.pipeline.search.equalize import equalized
from quantcli.pipeline.search.guard import Goal
from quantcli.pipeline.search.judge import Judge
from quantcli.pipeline.search.steps import Outcome, Search
from quantcli.pipeline.search.study import study
from quantcli.planning.planner import Planner
from quantcli.planning.targets import TARGETS
from quantcli.progress import Progress
from quantcli.record import Step

NEEDS_DATA = "needs --data"
_NEED_SAMPLES = ("equalization", "clipping", "gptq", "bias-correction", "guard")


@dataclass
class Build:
    outcome: Outcome
    reserve: Reserve
    saved: Statistics | None  # from --calibration
    learned: bool  # whether the stream's batches shaped the model


def build(
    source: Source,
    stream: BatchStream | None,
    config: Config,
    metric: Metric | None,
    sets_aside: bool,
    progress: Progress,
) -> Build:
    static = config.effective_mode == "static" or any(
        rule.precision == "int8" for rule in config.rules
    )
    saved = _saved_statistics(source, Path(config.calibration)) if config.calibration else None
    if static and stream is None and saved is None:
        raise InputError(
            f"{source.path}: static quantization needs ranges. Give samples with --data PATH, "
            "saved statistics with --calibration FILE or filler with --random N, or use --mode "
            "dynamic or --mode weights, which need no data."
        )
    folds = config.effective_mode != "weights" and "folding" not in config.without
    model = prepare(source, folds)
    searches = stream is not None and _searches(config)
    reserve = Reserve(sets_aside, config.sample_limit * 1e6 / 4 if searches else 0)
    label = "Reading" if searches else "Calibrating"
    batches = () if stream is None else progress(stream, label, stream.total)
    tensors = saved.tensors if saved else None
    names = watched_tensors(model, find_layers(model), TARGETS[config.target].every_operator)
    if searches:
        passing = reserve.passing(batches)
        studied = study(model, names, passing, reserve, tensors, source.path, config, progress)
        judge = Judge(source, [entry.batch for entry in studied.judged], config, metric)
        recipe = Recipe(Planner(model, studied.tensors, config))
        return Build(Search(recipe, studied, judge, progress).run(), reserve, saved, True)
    calibrating, observes = reserve.calibration_batches(batches), static and saved is None
    if observes:
        tensors = observe(model, names, calibrating, source.path, config, by_channel=False)
    deque(calibrating, maxlen=0)
    recipe = Recipe(Planner(model, tensors or {}, config))
    outcome = _without_samples(recipe, config) if _searches(config) else Outcome(recipe)
    return Build(outcome, reserve, saved, observes)


def _searches(config: Config) -> bool:
    """An exact format leaves nothing to search for, unless a gate may raise some layers."""
    return config.effort != "fast" and (
        Goal(config).is_gate or config.weights not in (*GGML, "fp16")
    )


def _saved_statistics(source: Source, path: Path) -> Statistics:
    statistics = read_qcal(path)
    if statistics.fingerprint != fingerprint(source.model):
        raise InputError(
            f"{path}: holds the statistics of another model, not of {source.path}. Run `quantcli "
            "calibrate` on this one."
        )
    return statistics


def _without_samples(recipe: Recipe, config: Config) -> Outcome:
    steps = [Step(name=name, outcome="skipped", detail=NEEDS_DATA) for name in _NEED_SAMPLES]
    if config.method != "auto" or "equalization" in config.without or not config.calibration:
        return Outcome(recipe, steps)
    candidate, groups = equalized(recipe, {})
    if not groups:
        return Outcome(recipe, steps)
    detail = f"{groups} group(s) of tensors rescaled; unchecked without --data"
    steps[0] = Step(name="equalization", outcome="kept", detail=detail)
    return Outcome(candidate, steps)
