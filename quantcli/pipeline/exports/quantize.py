"""Quantize each graph of an export on what it really receives, and judge them together."""

import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from quantcli.calibration.checkpoint import checkpoint_path
from quantcli.config import Config
from quantcli.data.split import DataSplit
from quantcli.data.stream import Data
from quantcli.errors import InputError
from quantcli.evaluation.check import Check, checking_runtime
from quantcli.evaluation.error import Criteria
from quantcli.evaluation.gates import Measured, check_gates
from quantcli.evaluation.measure import Peeked, open_labels
from quantcli.evaluation.views import ShownSample
from quantcli.files import PathLike, check_outputs
from quantcli.folders import atomic_folder, check_folder
from quantcli.graph.load import Source, model_files
from quantcli.pipeline import quantize as one_file
from quantcli.pipeline.build import build, finished
from quantcli.pipeline.exports.decoding import Decoding
from quantcli.pipeline.exports.driver import DecoderInputs
from quantcli.pipeline.exports.feeds import (
    Requests,
    graph_batches,
    probe_requests,
    read_requests,
    sample_requests,
)
from quantcli.pipeline.exports.judging import generation_criteria, judge
from quantcli.pipeline.exports.layout import Export, copy_companions, is_folder, open_export
from quantcli.pipeline.exports.reports import add_graph, decoding_notes, statistics_file
from quantcli.pipeline.libraries import with_custom_ops
from quantcli.planning.choices import unmatched_patterns
from quantcli.planning.targets import target_of
from quantcli.progress import Progress, silent
from quantcli.report.common import data_info, new_report
from quantcli.report.quantization import add_check, add_plan
from quantcli.report.write import report_paths, write_reports
from quantcli.report_types import EvaluationSource, Report
from quantcli.runtimes.blas import serial_blas
from quantcli.runtimes.ort.session import require_provider
from quantcli.search.search import Outcome

_RANDOM_REQUESTS = 2  # to time on, when there is no data


class _Part(NamedTuple):
    graph: Source
    config: Config
    outcome: Outcome
    learned: bool  # whether the requests shaped it


@serial_blas()
@with_custom_ops
def quantize(
    model: PathLike,
    data: Data | None,
    output: PathLike,
    config: Config | None = None,
    *,
    eval_data: Data | None = None,
    progress: Progress = silent,
) -> Report:
    """Write a quantized model, or an export's folder, and its reports, and return the report.

    A missed gate clears the report's "passed", and the model is then not written.
    """
    if not is_folder(model):
        return one_file.quantize(
            model, data, output, config, eval_data=eval_data, progress=progress
        )
    config, folder, output = config or Config(), Path(model), Path(output)
    paths = report_paths(config, output, "quantize", is_folder=True)
    require_provider(config.provider)
    export = open_export(folder, config)
    graph = export if isinstance(export, Path) else export.decoders[0].path
    files = model_files(graph) if isinstance(export, Path) else export.files
    if output.suffix == ".onnx":
        raise InputError(
            f"{output}: a folder is quantized into a folder. Name one, or quantize {graph}."
        )
    check_folder(output, [folder, *files], paths)
    check_outputs(paths, [*files, *folder.glob("*config.json"), *folder.glob("tokenizer*")])
    with atomic_folder(output, paths) as draft:
        if isinstance(export, Path):
            target = draft / graph.relative_to(folder)
            report, shown = one_file.quantize_graph(
                graph, data, target, paths, _checkpoint(output, graph), config, eval_data, progress
            )
        else:
            report, shown = _quantize(
                export, data, output, draft, paths, config, eval_data, progress
            )
        wanted = report["passed"] or config.keep_failed
        if wanted:
            copy_companions(folder, graph, draft, [*files, *paths])
        else:
            shutil.rmtree(draft)
    report["model"]["path"], report["output"] = str(folder), str(output) if wanted else None
    write_reports(report, paths, shown)
    return report


def _quantize(
    export: Export,
    data: Data | None,
    output: Path,
    draft: Path,
    paths: list[Path],
    config: Config,
    eval_data: Data | None,
    progress: Progress,
) -> tuple[Report, Sequence[ShownSample]]:
    started, target_runtime = time.monotonic(), checking_runtime(config)
    wiring, decoding = DecoderInputs(export), Decoding.of(export)
    criteria = generation_criteria(export, config)
    given, held_out = _read_data(export, data, eval_data, config)
    streams = [requests.stream for requests in (given, held_out) if requests]
    check_outputs(paths, one_file.input_files([], streams, config))
    probes = None
    if not streams:
        # A gate that needs data fails now, and not after the work.
        check_gates(replace(config, min_speedup=None, max_size=None), Measured())
        probes = None if config.calibration else probe_requests(export, config)
    fitting, judged, origin = _split(given or probes, held_out, criteria)

    parts = []
    plans = [(g, _graph_config(export, g, bool(wiring.presents), config)) for g in export.graphs]
    for done, (graph, own) in enumerate(plans):
        began = time.monotonic()
        if config.time_limit:  # an equal share of what is left, for each search and the check
            shares = 1 + sum(later.effort != "fast" for _, later in plans[done:])
            own = replace(own, time_limit=max(started + config.time_limit - began, 1e-3) / shares)
        batches = None
        if fitting:
            learns = own.effective_mode == "static" or own.effort != "fast" or own.rules
            shown = fitting if learns else replace(fitting, items=fitting.items[:1])
            batches = Peeked(graph_batches(export, graph, shown, decoding, config))
        checkpoint = _checkpoint(output, graph.path)
        built = build(
            graph, batches, own, progress, probes=bool(probes), checkpoint=checkpoint, started=began
        )
        one_file.require_finite_ranges(built.outcome.recipe, graph.path)
        export.save(graph, finished(built.outcome.recipe, graph, own, progress), draft)
        parts.append(_Part(graph, own, built.outcome, built.learned))
        del built, batches  # make room for the next graph

    learned = any(part.learned for part in parts)
    if given and not (learned or held_out):  # then no sample is spoiled for the verdict
        judged, origin = replace(given, items=given.items[: criteria.task.samples_wanted]), "data"
    doubts = ["no data was given, so built-in sentences stood in for it"] * bool(probes)
    doubts += ["the same samples calibrated it"] * (origin == "calibration" and learned)
    judged = judged or read_requests(export, None, replace(config, random=_RANDOM_REQUESTS))
    exports, labels = (export, export.at(draft)), open_labels(replace(config, limit=None))
    checked = target_runtime.trying(
        partial(judge, exports, judged, labels, doubts, criteria, decoding, config, progress)
    )

    report = new_report("quantize", config)
    report["model"] = export.info
    calibrated = len(fitting.items) if fitting and learned else 0
    report["data"] = data_info((fitting or judged).stream, calibrated, len(judged.items), origin)
    report["data"]["skipped"] += held_out.stream.skipped if given and held_out else []
    report["data"]["notes"] += decoding_notes(export, decoding)
    report["warnings"] += [text for opened in streams for text in opened.warnings]
    _add_plans(report, export, parts, checked)
    outcome = replace(parts[-1].outcome, out_of_time=any(p.outcome.out_of_time for p in parts))
    add_check(report, outcome, checked, replace(config, mode=parts[-1].config.mode))
    report["warnings"] += one_file.lateness(started, config)
    for graph in export.graphs:
        _checkpoint(output, graph.path).unlink(missing_ok=True)
    return report, checked.evaluation.shown


def _checkpoint(output: Path, graph: Path) -> Path:
    """Beside the folder, which is not there until the run ends."""
    folder = output.resolve()
    return checkpoint_path(folder.with_name(f"{folder.name}.{graph.stem}"))


def _add_plans(report: Report, export: Export, parts: Sequence[_Part], checked: Check) -> None:
    layers = [layer for part in parts for layer in part.outcome.recipe.planner.layers]
    for graph, config, outcome, _ in parts:
        files = {s.path.name for s in ([graph] if graph is export.encoder else export.decoders)}
        running = [layer for layer in checked.layers if layer["graph"] in files]
        own = new_report("quantize", config)
        add_plan(own, outcome, replace(checked, layers=running), config)
        # A pattern need only match in one of the graphs.
        elsewhere = set(unmatched_patterns(outcome.recipe.planner.layers, config))
        elsewhere -= set(unmatched_patterns(layers, config))
        own["warnings"] = [text for text in own["warnings"] if text not in elsewhere]
        add_graph(report, own, graph)


def _read_data(
    export: Export, data: Data | None, eval_data: Data | None, config: Config
) -> tuple[Requests | None, Requests | None]:
    given = held_out = None
    if data is not None or config.names_data:
        given = sample_requests(export, config.data if data is None else data, config)
    if eval_data is not None or config.eval_data:
        whole = replace(config, limit=None, random=None)
        held_out = read_requests(
            export, config.eval_data if eval_data is None else eval_data, whole
        )
    elif config.labels:
        raise InputError(f"--labels {config.labels}: labels belong to --eval-data. Give that too.")
    return given, held_out


def _split(
    given: Requests | None, held_out: Requests | None, criteria: Criteria
) -> tuple[Requests | None, Requests | None, EvaluationSource]:
    """Requests to fit to, and requests for the verdict. No graph sees a step of the latter."""
    if held_out or not given:
        return given, held_out, "eval-data" if held_out else "none"
    split = DataSplit(criteria.task.samples_wanted, 0)
    rest = {x.number for x in split.calibration_batches(r.batch.load() for r in given.items)}
    fitting, aside = (
        replace(given, items=[r for i, r in enumerate(given.items) if (i in rest) == fits])
        for fits in (True, False)
    )
    return (fitting, aside, "set-aside") if aside.items else (given, given, "calibration")


def _graph_config(export: Export, graph: Source, cached: bool, config: Config) -> Config:
    """The settings for one graph's search. The gates themselves are held against the whole."""
    share = graph.bytes / sum(source.bytes for source in export.sources)
    own = replace(
        config,
        task="auto",
        labels=None,
        metric=None,
        min_metric=None,
        min_speedup=None,
        max_size=config.max_size and config.max_size * share,
        calibration=config.calibration and str(statistics_file(Path(config.calibration), graph)),
    )
    if graph is export.encoder:  # it has no tokens to score
        strict = config.strict or bool(config.min_score or config.min_agreement)
        return replace(own, strict=strict, min_score=None, min_agreement=None)
    # A step multiplies one row by every weight, so its time goes to reading them. Blocks of 8
    # bits cut that to a quarter, and lose so little that only a gate makes a search worth its time.
    chosen = config.mode or config.weights or config.calibration or config.only_converts
    if cached and not chosen and target_of(config).in_onnx_runtime:
        searches = config.gates_accuracy or config.effort == "thorough" or config.rules
        return replace(own, mode="weights", effort=config.effort if searches else "fast")
    return own
