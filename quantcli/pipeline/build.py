"""From one graph, and data or saved statistics, to a recipe."""

import time
from collections import deque
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from quantcli.algorithms.rounder import Rounder
from quantcli.arrays import Batch
from quantcli.calibration.observe import Observe
from quantcli.calibration.qcal import read_qcal
from quantcli.calibration.statistics import Statistics
from quantcli.calibration.watched import watched_tensors
from quantcli.config import Config
from quantcli.data.split import DataSplit
from quantcli.emission.float16.source import restore_source_type
from quantcli.errors import InputError
from quantcli.evaluation.criteria import Criteria
from quantcli.graph.edit import name_of
from quantcli.graph.fingerprint import fingerprint
from quantcli.graph.layers import find_layers, shared_weights
from quantcli.graph.load import Source
from quantcli.graph.prepare import prepare
from quantcli.graph.segments import is_large
from quantcli.numerics.formats import FLOAT32, FORMATS
from quantcli.pipeline.compatibility import opsets_for, settle_versions
from quantcli.pipeline.first_look import first_look
from quantcli.pipeline.forecast import Forecast
from quantcli.pipeline.padding import pack
from quantcli.pipeline.resuming import search_identity
from quantcli.pipeline.run_data import RunData
from quantcli.pipeline.time_limit import search_budget
from quantcli.planning.planner import Planner
from quantcli.planning.targets import runtime_of, target_of
from quantcli.progress import Progress, silent
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.search.countdown import TimeBudget
from quantcli.search.goal import Goal
from quantcli.search.journal import Journal
from quantcli.search.judge import Judge
from quantcli.search.recipe import Recipe
from quantcli.search.search import Outcome, Search, without_samples
from quantcli.search.study import study

_KEPT_SHARE = 1 / 4  # of --sample-limit, for whole batches; layers' rows get the limit itself


@dataclass
class Build:
    outcome: Outcome
    prepared: ir.Model
    criteria: Criteria
    data_split: DataSplit
    saved: Statistics | None  # from --calibration
    learned: bool  # whether the data's batches shaped the model
    restored: int = 0  # results that --resume took from the checkpoint


@dataclass(frozen=True)
class Job:
    """How one graph's build is followed and bounded."""

    started: float  # by time.monotonic: when --time-limit began to count
    progress: Progress = silent
    checkpoint: Path | None = None


def build(source: Source, data: RunData, config: Config, job: Job) -> Build:
    return _Builder(source, data, config, job).build()


def finished(recipe: Recipe, source: Source, config: Config, progress: Progress) -> ir.Model:
    """The model to write. A search judges its candidates without these last changes."""
    _require_finite_ranges(recipe, source.path)
    model = recipe.build(progress, in_half=config.float_type == "fp16")
    restore_source_type(model)
    pack(model, recipe, source, config)
    settle_versions(model, source, config)
    return model


def needs_ranges(config: Config) -> bool:
    return any(FORMATS[name].static for name in config.precisions)


class _Builder:
    def __init__(self, source: Source, data: RunData, config: Config, job: Job) -> None:
        self._source = source
        self._data = data
        self._config = config
        self._job = job
        self._saved = _saved_statistics(source, config)
        has_data = data.fitting is not None and not data.is_builtin
        if needs_ranges(config) and not has_data and self._saved is None:
            raise InputError(
                f"{source.path}: static quantization needs ranges. Give samples with --data PATH, "
                "saved statistics with --calibration FILE or filler with --random N, or use --mode "
                "dynamic or --mode weights, which need no data."
            )
        forecast = None
        if is_large(source.model):
            searches = data.fitting is not None and config.effort != "fast"
            batches = data.fitting.total if data.fitting else None
            forecast = Forecast(source, config, batches, searches=searches)
            forecast.require_room(job.checkpoint)
        folds = config.effective_mode != "weights" and "folding" not in config.without
        self._model = prepare(source, OnnxRuntime(source.path).evaluate, folds, opsets_for(config))
        self._first = data.to_look_at.first if data.to_look_at else None
        self._criteria, float_run = first_look(source, self._model, self._first, config)
        if forecast:
            forecast.announce(float_run)
        self._observe = Observe(source.path, config)

    def build(self) -> Build:
        config = self._config
        # An exact format leaves nothing to search for, unless a gate may raise some layers.
        tunable = FORMATS[config.precision].tunable or config.gates_accuracy
        wants_search = config.effort != "fast" and tunable
        if wants_search and self._data.fitting:
            return self._searched()
        built = self._calibrated()
        if wants_search:
            built.outcome = without_samples(built.outcome.recipe, config)
        return built

    def _calibrated(self) -> Build:
        """Ranges alone, if the formats need any."""
        config = self._config
        data_split = self._data_split(kept_bytes=0)
        batches = data_split.calibration_batches(self._batches("Calibrating"))
        may_overflow = config.float_type == "fp16" and self._data.fitting is not None
        observes = self._saved is None and (needs_ranges(config) or may_overflow)
        tensors = self._saved.tensors if self._saved else {}
        if observes:
            tensors = self._observe(self._model, self._watched(), batches, by_channel=False)
        deque(batches, maxlen=0)  # the split is known only once all have passed
        outcome = Outcome(Recipe(Planner(self._model, tensors, config)))
        return Build(outcome, self._model, self._criteria, data_split, self._saved, observes)

    def _searched(self) -> Build:
        config = self._config
        model = self._model
        fits = not self._data.is_builtin
        calibration_began = time.monotonic()
        data_split = self._data_split(kept_bytes=config.sample_limit * 1e6 * _KEPT_SHARE)
        goal = Goal(config, config, self._criteria.task)
        studied = study(
            model,
            self._watched(),
            data_split.passing(self._batches("Reading")),
            data_split,
            saved=self._saved.tensors if self._saved else None,
            observe=self._observe,
            config=config,
            # The frontier's flags set --min-score, which must meet the judge that found its points.
            judges_more=not fits or (goal.is_gate and config.min_score is None),
            progress=self._job.progress,
        )
        budget = self._budget(calibration_began, data_split, len(studied.judged))
        journal = Journal(
            self._job.checkpoint,
            lambda: search_identity(self._source, self._first or [], data_split, config),
            config.resume,
        )
        planner = Planner(model, studied.tensors, config)
        shared = shared_weights(planner.layers)
        recipe = Recipe(planner, Rounder(studied.samples, shared, config.seed, store=journal))
        outcome = Outcome(recipe, out_of_time=True)
        if time.monotonic() < budget.end:
            runtime = runtime_of(config).simulator(self._source.path)
            judged = [entry.batch for entry in studied.judged]
            judge = Judge(model, judged, runtime, self._criteria, journal)
            studied = replace(studied, task=judge.task)
            progress = self._job.progress
            search = Search(config, goal, studied, judge, progress, budget=budget, fits=fits)
            outcome = search.run(recipe)
        return Build(
            outcome,
            model,
            self._criteria,
            data_split,
            self._saved,
            learned=fits,
            restored=journal.restored,
        )

    def _budget(self, calibration_began: float, data_split: DataSplit, judged: int) -> TimeBudget:
        held_out = self._data.held_out
        return search_budget(
            self._config.time_limit,
            self._job.started,
            opening=calibration_began - self._job.started,
            a_batch=(time.monotonic() - calibration_began) / max(data_split.calibrating, 1),
            judged=judged,
            checked=(held_out.total or 0) if held_out else len(data_split.set_aside),
        )

    def _data_split(self, kept_bytes: float) -> DataSplit:
        wanted = self._criteria.task.samples_wanted if self._data.sets_aside else 0
        return DataSplit(wanted, kept_bytes, divisible=self._criteria.divisible)

    def _batches(self, label: str) -> Iterable[Batch]:
        fitting = self._data.fitting
        return self._job.progress(fitting, label, fitting.total) if fitting else ()

    def _watched(self) -> Collection[str]:
        in_half = self._config.float_type == "fp16"  # then every tensor's range matters
        every_operator = target_of(self._config).every_operator or in_half
        return watched_tensors(self._model, find_layers(self._model), every_operator=every_operator)


def _saved_statistics(source: Source, config: Config) -> Statistics | None:
    if not config.calibration:
        return None
    statistics = read_qcal(Path(config.calibration))
    if statistics.fingerprint != fingerprint(source.model):
        raise InputError(
            f"{config.calibration}: holds the statistics of another model, not of {source.path}. "
            "Run `quantcli calibrate` on this one."
        )
    return statistics


def _require_finite_ranges(recipe: Recipe, path: Path) -> None:
    """With no finite range nothing is quantized, and the float model would pass every gate."""
    if any(choice.format is not FLOAT32 for choice in recipe.plan.layers.values()):
        return
    for name in (name_of(layer.input) for layer in recipe.planner.layers if layer.input):
        tensor = recipe.planner.statistics.get(name)
        if tensor and tensor.non_finite and not tensor.count:
            raise InputError(
                f"{path}: calibration saw only NaN or infinity in {name!r}, so no layer can be "
                "quantized. Check the calibration data and its preprocessing."
            )
