"""Time exports side by side: the encoder, the first step and a cached step, each by itself."""

import os
from collections.abc import Sequence
from dataclasses import replace

from quantcli.arrays import Batch
from quantcli.config import Config
from quantcli.data.stream import Data
from quantcli.files import PathLike, check_outputs
from quantcli.graph.load import Source
from quantcli.graph.signature import input_ports
from quantcli.pipeline import bench as one_file
from quantcli.pipeline.exports.decoding import Decoding
from quantcli.pipeline.exports.feeds import float_driver, read_requests
from quantcli.pipeline.exports.judging import cached_step, require_same_requests
from quantcli.pipeline.exports.layout import Export, open_alike
from quantcli.pipeline.libraries import with_custom_ops
from quantcli.progress import Progress, silent
from quantcli.report.common import data_info, new_report
from quantcli.report.write import report_paths, write_reports
from quantcli.report_types import Phase, Report

_REQUESTS = 4  # each with its cache is held in memory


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
    config = config or Config()
    files, exports = open_alike(
        [models] if isinstance(models, str | os.PathLike) else models, config
    )
    if not exports:
        return one_file.bench(files, data, config, runs=runs, warmup=warmup, progress=progress)
    paths = report_paths(config, None, "bench")
    for export in exports[1:]:
        require_same_requests(exports[0], export)
    if data is None and not config.names_data:
        config = replace(config, random=_REQUESTS)
    few = replace(config, limit=_REQUESTS)
    requests = read_requests(exports[0], config.data if data is None else data, few)
    check_outputs(paths, [*(f for export in exports for f in export.files), *requests.stream.files])
    batches = [request.batch.load() for request in requests.items[:_REQUESTS]]

    report = new_report("bench", config)
    report["data"] = data_info(requests.stream, 0, len(batches), "none")
    report["warnings"] += requests.stream.warnings
    report["benchmarks"] = []
    phases = [_phases(export, batches, config) for export in exports]
    for phase in phases[0]:
        graphs, feeds = zip(*(own[phase] for own in phases), strict=True)
        timings = one_file.time_models(graphs, feeds, config, runs, warmup, progress)
        for timing, export in zip(timings, exports, strict=True):
            report["benchmarks"].append({**timing, "model": export.info, "phase": phase})
    one_file.add_timing_runtime(report, config)
    write_reports(report, paths)
    return report


def _phases(
    export: Export, requests: Sequence[Batch], config: Config
) -> dict[Phase, tuple[Source, Sequence[Batch]]]:
    """Each phase's graph, and its feeds."""
    driver = float_driver(export, Decoding.of(export), config)
    first = [driver.wiring.feed(*driver.read(request), {}) for request in requests]
    cached = [cached_step(driver, request) for request in requests]
    encoder: dict[Phase, tuple[Source, Sequence[Batch]]] = (
        {"encoder": (export.encoder, requests)} if export.encoder else {}
    )
    return encoder | {
        "prompt": _fed(export.decoders[0], first),
        "step": _fed(export.decoders[-1], cached),
    }


def _fed(graph: Source, feeds: Sequence[Batch]) -> tuple[Source, Sequence[Batch]]:
    names = [port.name for port in input_ports(graph.model)]
    return graph, [{name: feed[name] for name in names} for feed in feeds]
