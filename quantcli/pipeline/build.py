"""From a source model, and data or saved statistics, to a recipe."""

from collections import deque
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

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
from quantcli.graph.layers import find_layers
from quantcli.graph.load import Source
from quantcli.graph.prepare import prepare
from quantcli.numerics.formats import FORMATS
from quantcli.pipeline.first_look import first_look
from quantcli.planning.planner import Planner
from quantcli.planning.targets import TARGETS
from quantcli.progress import Progress, silent
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.search.goal import Goal
from quantcli.search.judge import Judge
from quantcli.search.recipe import Recipe
from quantcli.search.search import Outcome, Search, without_samples
from quantcli.search.study import study


@dataclass
class Build:
    outcome: Outcome
    prepared: ir.Model
    criteria: Criteria
    data_split: DataSplit
    saved: Statistics | None  # from --calibration
    learned: bool  # whether the data's batches shaped the model


def build(
    source: Source,
    data: Peeked | None,
    config: Config,
    progress: Progress = silent,
    evaluation: Peeked | None = None,
    sets_aside: bool = False,
    probes: bool = False,  # `data` is built in: it steers the guard, and nothing is fitted to it
) -> Build:
    precisions = config.precision, *(rule.precision for rule in config.rules)
    static = any(FORMATS[name].static for name in precisions if name)
    saved = _saved_statistics(source, Path(config.calibration)) if config.calibration else None
    if static and (data is None or probes) and saved is None:
        raise InputError(
            f"{source.path}: static quantization needs ranges. Give samples with --data PATH, "
            "saved statistics with --calibration FILE or filler with --random N, or use --mode "
            "dynamic or --mode weights, which need no data."
        )
    folds = config.effective_mode != "weights" and "folding" not in config.without
    model = prepare(source, OnnxRuntime(source.path).evaluate, folds)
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
    target, observe = TARGETS[config.target], Observe(source.path, config)
    tensors = saved.tensors if saved else None
    names = watched_tensors(model, find_layers(model), target.every_operator)
    if searches:
        passing, goal = data_split.passing(batches), Goal(config, config, criteria.task)
        studied = study(
            model, names, passing, data_split, tensors, observe, goal.is_gate or probes, progress
        )
        runtime = target.runtime(source.path, config.threads)
        runtime = runtime.without_saturation() if target.needs_vnni else runtime
        judge = Judge(model, [entry.batch for entry in studied.judged], runtime, criteria)
        search = Search(config, goal, studied, judge, progress, fits=not probes)
        outcome = search.run(Planner(model, studied.tensors, config))
        return Build(outcome, model, criteria, data_split, saved, not probes)
    calibrating, observes = data_split.calibration_batches(batches), static and saved is None
    if observes:
        tensors = observe(model, names, calibrating, by_channel=False)
    deque(calibrating, maxlen=0)
    recipe = Recipe(Planner(model, tensors or {}, config))
    outcome = without_samples(recipe, config) if wants_search else Outcome(recipe)
    return Build(outcome, model, criteria, data_split, saved, observes)


def _saved_statistics(source: Source, path: Path) -> Statistics:
    statistics = read_qcal(path)
    if statistics.fingerprint != fingerprint(source.model):
        raise InputError(
            f"{path}: holds the statistics of another model, not of {source.path}. Run `quantcli "
            "calibrate` on this one."
        )
    return statistics
