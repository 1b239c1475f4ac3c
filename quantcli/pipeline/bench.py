"""Time one or more models on the same batches."""

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from quantcli.arrays import Array, Batch, sample_count
from quantcli.config import Config
from quantcli.data.stream import Data, open_batches
from quantcli.errors import InputError
from quantcli.evaluation.latency import OwnFeeds, speedups, spread, time_runs
from quantcli.files import PathLike, check_outputs
from quantcli.graph.load import Source, load_model
from quantcli.pipeline.compare import require_same_inputs
from quantcli.pipeline.libraries import with_custom_ops
from quantcli.pipeline.shapes import with_shapes_of
from quantcli.planning.targets import runtime_of
from quantcli.progress import Progress, silent
from quantcli.report.common import data_info, model_info, new_report
from quantcli.report.write import report_paths, write_reports
from quantcli.report_types import Benchmark, Report

_MAX_BATCHES = 16  # they are held in memory, so that reading them is not timed
_PROFILED_RUNS = 3
_SECONDS_A_MODEL = 2.0
_MIN_RUNS, _MAX_RUNS = 10, 1000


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
    paths = report_paths(config, None, "bench")
    sources = [
        load_model(m) for m in ([models] if isinstance(models, str | os.PathLike) else models)
    ]
    if not sources:
        raise InputError("No model to time. Give one or more .onnx files.")
    for source in sources[1:]:
        require_same_inputs(sources[0], source)
        sources[0] = with_shapes_of(sources[0], source)
    if data is None and not config.names_data:
        config = replace(config, random=_MAX_BATCHES)
    data = config.data if data is None else data
    stream = open_batches(data, sources[0].model, config, sources[0].path)
    check_outputs(paths, [*(file for source in sources for file in source.files), *stream.files])
    # Copies, because a loader may fill the same arrays again.
    batches = [
        copy.deepcopy(batch) for batch in islice(stream, min(_MAX_BATCHES, runs or _MAX_RUNS))
    ]

    timings = time_models(sources, [batches] * len(sources), config, runs, warmup, progress)

    report = new_report("bench", config)
    report["data"] = data_info(stream, 0, min(len(batches), timings[0]["runs"]), "none")
    report["warnings"] += stream.warnings
    report["benchmarks"] = timings
    add_timing_runtime(report, config)
    write_reports(report, paths)
    return report


def add_timing_runtime(report: Report, config: Config) -> None:
    report["runtime"] = runtime_of(config).for_timing("").info
    if why := runtime_of(config).untimed:
        report["warnings"].append(
            f"These are ONNX Runtime's times, and say nothing of --target {config.target}: {why}."
        )


def time_models(
    sources: Sequence[Source],
    feeds: Sequence[Sequence[Batch]],
    config: Config,
    runs: int | None,
    warmup: int,
    progress: Progress,
) -> list[Benchmark]:
    """`feeds` holds each model's form of the same batches."""
    sessions = [
        OwnFeeds(
            runtime_of(config, config.provider).for_timing(s.path).open(s.model), feeds[0], own
        )
        for s, own in zip(sources, feeds, strict=True)
    ]
    limits = runs or _MIN_RUNS, runs or _MAX_RUNS, _SECONDS_A_MODEL * len(sources)
    times = time_runs(sessions, feeds[0], warmup, *limits, progress)
    del sessions  # make room for the profiler's own
    return [
        _benchmark(source, times[:, index], speedups(times)[index], feeds[index], config)
        for index, source in enumerate(progress(sources, "Profiling", len(sources)))
    ]


def _benchmark(
    source: Source, times: Array, speedup: float, batches: Sequence[Batch], config: Config
) -> Benchmark:
    median, p90, p99 = np.percentile(times, [50, 90, 99]).tolist()
    samples = sum(sample_count(batches[run % len(batches)]) for run in range(len(times)))
    profiled = [batches[run % len(batches)] for run in range(_PROFILED_RUNS)]
    runtime = runtime_of(config, config.provider)
    return Benchmark(
        model=model_info(source),
        runs=len(times),
        median_ms=median,
        mean_ms=float(times.mean()),
        min_ms=float(times.min()),
        p90_ms=p90,
        p99_ms=p99,
        spread=spread(times, len(batches)),
        throughput=1e3 * samples / float(times.sum()),
        speedup=speedup,
        operators=runtime.operator_times(source.model, source.path, profiled),
    )
