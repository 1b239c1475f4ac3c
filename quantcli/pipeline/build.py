"""From a source model, and data or saved statistics, to a recipe."""

import hashlib
import json
import math
import time
from collections import deque
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from quantcli import __version__
from quantcli.algorithms.rounder import Rounder
from quantcli.calibration.observe import Observe
from quantcli.calibration.qcal import read_qcal
from quantcli.calibration.statistics import Statistics
from quantcli.calibration.watched import watched_tensors
from quantcli.config import Config
from quantcli.data.split import DataSplit
from quantcli.errors import InputError
from quantcli.evaluation.error import Criteria
from quantcli.evaluation.measure import Peeked
from quantcli.graph.fingerprint import fingerprint
from quantcli.graph.layers import find_layers, shared_weights
from quantcli.graph.load import Source
from quantcli.graph.prepare import prepare
from quantcli.numerics.formats import FORMATS
from quantcli.pipeline.compatibility import opsets_for, settle_versions
from quantcli.pipeline.first_look import first_look
from quantcli.planning.planner import Planner
from quantcli.planning.targets import runtime_of, target_of
from quantcli.progress import Progress, silent
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.search.deadline import Deadline
from quantcli.search.goal import Goal
from quantcli.search.journal import Journal
from quantcli.search.judge import Judge
from quantcli.search.recipe import Recipe
from quantcli.search.search import Outcome, Search, without_samples
from quantcli.search.study import study

_TIMED_BATCHES = 12
# These change how a run goes or what it reports, and not what its search finds.
_MAY_CHANGE = ("resume", "time_limit", "report", "keep_failed", "show_samples", "threads")


@dataclass
class Build:
    outcome: Outcome
    prepared: ir.Model
    criteria: Criteria
    data_split: DataSplit
    saved: Statistics | None  # from --calibration
    learned: bool  # whether the data's batches shaped the model
    restored: int = 0  # results that --resume took from the checkpoint


def build(
    source: Source,
    data: Peeked | None,
    config: Config,
    progress: Progress = silent,
    evaluation: Peeked | None = None,
    sets_aside: bool = False,
    probes: bool = False,  # `data` is built in: it steers the guard, and nothing is fitted to it
    checkpoint: Path | None = None,
    started: float | None = None,  # by time.monotonic: when --time-limit began to count
) -> Build:
    started = time.monotonic() if started is None else started
    static = any(FORMATS[name].static for name in config.precisions)
    in_half = config.float_type == "fp16"  # then every tensor's range matters
    saved = _saved_statistics(source, Path(config.calibration)) if config.calibration else None
    if static and (data is None or probes) and saved is None:
        raise InputError(
            f"{source.path}: static quantization needs ranges. Give samples with --data PATH, "
            "saved statistics with --calibration FILE or filler with --random N, or use --mode "
            "dynamic or --mode weights, which need no data."
        )
    folds = config.effective_mode != "weights" and "folding" not in config.without
    model = prepare(source, OnnxRuntime(source.path).evaluate, folds, opsets_for(config))
    seen = evaluation or data
    criteria = first_look(source, model, seen.first if seen else None, config)
    # An exact format leaves nothing to search for, unless a gate may raise some layers.
    tunable = FORMATS[config.precision].tunable or config.gates_accuracy
    wants_search = config.effort != "fast" and tunable
    searches = data is not None and wants_search
    wanted = criteria.task.samples_wanted if sets_aside else 0
    data_split = DataSplit(wanted, config.sample_limit * 1e6 / 4 if searches else 0)
    label = "Reading" if searches else "Calibrating"
    batches = () if data is None else progress(data, label, data.stream.total)
    target, observe = target_of(config), Observe(source.path, config)
    tensors = saved.tensors if saved else None
    names = watched_tensors(model, find_layers(model), target.every_operator or in_half)
    if searches:
        calibration_began = time.monotonic()
        passing, goal = data_split.passing(batches), Goal(config, config, criteria.task)
        # The frontier's flags set --min-score, which must meet the judge that found its points.
        judges_more = probes or (goal.is_gate and config.min_score is None)
        studied = study(model, names, passing, data_split, tensors, observe, judges_more, progress)
        checked = evaluation.stream.total if evaluation else len(data_split.set_aside)
        a_batch = (time.monotonic() - calibration_began) / max(data_split.calibrating, 1)
        # The check opens models as the start did, and runs each batch twice and times some more.
        check = calibration_began - started + a_batch * ((checked or 0) + _TIMED_BATCHES)
        deadline = Deadline(progress, started + (config.time_limit or math.inf) - check)
        journal = _journal(checkpoint, source, data_split, config)
        planner = Planner(model, studied.tensors, config)
        rounder = Rounder(
            studied.samples, shared_weights(planner.layers), config.seed, store=journal
        )
        outcome = Outcome(Recipe(planner, rounder), out_of_time=True)
        if not deadline.passed:
            runtime = runtime_of(config).simulator(source.path)
            judge = Judge(
                model, [entry.batch for entry in studied.judged], runtime, criteria, journal
            )
            outcome = Search(config, goal, studied, judge, deadline, not probes).run(outcome.recipe)
        return Build(outcome, model, criteria, data_split, saved, not probes, journal.restored)
    calibrating = data_split.calibration_batches(batches)
    observes = (static or (in_half and data is not None)) and saved is None
    if observes:
        tensors = observe(model, names, calibrating, by_channel=False)
    deque(calibrating, maxlen=0)
    recipe = Recipe(Planner(model, tensors or {}, config))
    outcome = without_samples(recipe, config) if wants_search else Outcome(recipe)
    return Build(outcome, model, criteria, data_split, saved, observes)


def finished(
    recipe: Recipe, source: Source, config: Config, progress: Progress = silent
) -> ir.Model:
    """The model to write. A search judges its candidates without these last changes."""
    model = recipe.build(progress, in_half=config.float_type == "fp16")
    settle_versions(model, source, config)
    return model


def _saved_statistics(source: Source, path: Path) -> Statistics:
    statistics = read_qcal(path)
    if statistics.fingerprint != fingerprint(source.model):
        raise InputError(
            f"{path}: holds the statistics of another model, not of {source.path}. Run `quantcli "
            "calibrate` on this one."
        )
    return statistics


def _journal(path: Path | None, source: Source, data_split: DataSplit, config: Config) -> Journal:
    def identity() -> str:
        settings = {k: v for k, v in config.settings().items() if k not in _MAY_CHANGE}
        digests = [entry.digest for entry in (*data_split.set_aside, *data_split.kept)]
        parts = __version__, fingerprint(source.model), settings, digests, data_split.calibrating
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    return Journal(path, identity, config.resume)
