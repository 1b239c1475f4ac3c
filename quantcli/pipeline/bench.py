"""Time one or more models on the same batches."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

import numpy as np

from quantcli.arrays import Array, sample_count
from quantcli.config import Config
from quantcli.data.stream import Data
from quantcli.errors import InputError
from quantcli.evaluation.latency import OwnFeeds, speedups, spread, time_runs
from quantcli.files import PathLike, check_outputs
from quantcli.graph.load import Source
from quantcli.pipeline.gathering import gathered_data
from quantcli.pipeline.given import read_all_given
from quantcli.pipeline.inputs import run_inputs
from quantcli.pipeline.libraries import with_custom_ops
from quantcli.pipeline.subjects import open_alike
from quantcli.pipeline.subjects.data_paths import data_paths
from quantcli.pipeline.subjects.subject import GraphRun, info_of
from quantcli.planning.targets import runtime_of
from quantcli.progress import Progress, silent
from quantcli.report.common import data_info, model_info, new_report
from quantcli.report.write import report_paths, write_reports
from quantcli.report_types import Benchmark, Report
from quantcli.runtimes import Runtime, Session
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.target_runtime import TargetRuntime

# Batches are held in memory, so that reading them is not timed; a request also holds its cache.
_MOST_BATCHES = 16
_MOST_REQUESTS = 4
_PROFILED_RUNS = 3
_SECONDS_A_MODEL = 2.0
_MIN_RUNS = 10
_MAX_RUNS = 1000


@with_custom_ops
def bench(
    models: Sequence[PathLike] | PathLike,
    data: Data | None = None,
    config: Config | None = None,
    *,
    runs: int | None = None,
    warmup: int = 3,
    progress: Progress = silent,
) -> Report:
    """Latency of each model. Without `runs` it takes a few seconds; without data, random input."""
    config = config or Config()
    if (runs is not None and runs < 1) or warmup < 0:
        raise InputError("--runs must be 1 or more, and --warmup 0 or more.")
    reports = report_paths(config, None, "bench")
    if isinstance(models, str | os.PathLike):
        models = [models]
    if not models:
        raise InputError("No model to time. Give one or more .onnx files.")
    if data is None and not config.names_data:
        config = replace(config, random=_MOST_BATCHES)
    opened = open_alike(models, config, data_paths(config, data))
    given = read_all_given(opened[0], data)
    streams = [samples.stream for _, samples in given]
    check_outputs(reports, run_inputs([x for model in opened for x in model], streams, config))

    timer = _Timer(runtime_of(config, config.provider), runs, warmup, progress)
    report = new_report("bench", config)
    report["benchmarks"] = []
    described = []
    for subject, samples in given:
        most = _MOST_BATCHES if subject.feeds_are_samples else _MOST_REQUESTS
        # Copies, because a loader may fill the same arrays again.
        batches = [copy.deepcopy(batch) for batch in islice(samples, min(most, runs or most))]
        place = opened[0].index(subject)
        rivals = [subject.with_sources(model[place].sources) for model in opened]
        work = [rival.runs(batches, cache(rival.open_float)) for rival in rivals]
        for same_work in zip(*work, strict=True):
            for model, timing in zip(opened, timer.time(same_work), strict=True):
                if len(model) == 1:  # or else the graph's own path tells the rows apart
                    timing["model"] = info_of(model)
                report["benchmarks"].append(timing)
        described.append(data_info(samples.stream, 0, min(len(batches), timing["runs"]), "none"))
        report["warnings"] += samples.stream.warnings
    report["data"] = gathered_data([subject for subject, _ in given], described)
    report["runtime"] = timer.runtime.for_timing("").info
    if why := timer.runtime.untimed:
        report["warnings"].append(
            f"These are ONNX Runtime's times, and say nothing of --target {config.target}: {why}."
        )
    write_reports(report, reports)
    return report


@dataclass(frozen=True)
class _Timer:
    runtime: TargetRuntime
    runs: int | None
    warmup: int
    progress: Progress

    def time(self, work: Sequence[GraphRun]) -> list[Benchmark]:
        """`work` holds each model's form of the same run."""
        times = self._times(work)
        ratios = speedups(times)
        return [
            self._benchmark(run, times[:, index], ratios[index])
            for index, run in enumerate(self.progress(work, "Profiling", len(work)))
        ]

    def _times(self, work: Sequence[GraphRun]) -> Array:
        keys = work[0].feeds
        sessions = [
            OwnFeeds(_open_whole(self.runtime.for_timing(source.path), source), keys, feeds)
            for source, feeds, _ in work
        ]
        return time_runs(
            sessions,
            keys,
            warmup=self.warmup,
            min_runs=self.runs or _MIN_RUNS,
            max_runs=self.runs or _MAX_RUNS,
            seconds=_SECONDS_A_MODEL * len(work),
            progress=self.progress,
        )

    def _benchmark(self, run: GraphRun, times: Array, speedup: float) -> Benchmark:
        source, feeds, phase = run
        median, p90, p99 = np.percentile(times, [50, 90, 99]).tolist()
        samples = sum(sample_count(feeds[n % len(feeds)]) for n in range(len(times)))
        profiled = [feeds[n % len(feeds)] for n in range(_PROFILED_RUNS)]
        benchmark = Benchmark(
            model=model_info(source),
            runs=len(times),
            median_ms=median,
            mean_ms=float(times.mean()),
            min_ms=float(times.min()),
            p90_ms=p90,
            p99_ms=p99,
            spread=spread(times, len(feeds)),
            throughput=1e3 * samples / float(times.sum()),
            speedup=speedup,
            operators=self.runtime.operator_times(source.model, source.path, profiled),
        )
        if phase:
            benchmark["phase"] = phase
        return benchmark


def _open_whole(runtime: Runtime, source: Source) -> Session:
    """However large it is: run a block at a time, it would not show its speed."""
    if isinstance(runtime, OnnxRuntime):
        return runtime.open_whole(source.model)
    return runtime.open(source.model)
