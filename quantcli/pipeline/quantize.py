"""Calibrate, quantize, check and report."""

import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from quantcli.config import Config
from quantcli.data.stream import BatchStream, Data, names_data, open_batches
from quantcli.errors import InputError
from quantcli.evaluation.error import Metric
from quantcli.evaluation.gates import check_gates
from quantcli.files import PathLike, check_outputs
from quantcli.graph.edit import name_of
from quantcli.graph.load import Source, load_model
from quantcli.graph.save import save_model
from quantcli.graph.session import require_provider
from quantcli.graph.storage import scratch
from quantcli.pipeline.build import Build, build
from quantcli.pipeline.check import Verdict, check
from quantcli.pipeline.describe import gap_warnings
from quantcli.pipeline.measure import measuring_inputs, open_labels, open_metric
from quantcli.pipeline.quantize_record import add_check, add_plan, describe_data
from quantcli.pipeline.recipe import Recipe
from quantcli.pipeline.record import model_info, new_report
from quantcli.progress import Progress, silent
from quantcli.record import EvaluationSource, Report
from quantcli.report.write import report_paths, write_reports


def quantize(
    model: PathLike,
    data: Data | None,
    output: PathLike,
    config: Config | None = None,
    *,
    eval_data: Data | None = None,
    progress: Progress = silent,
) -> Report:
    """Write a quantized model and its reports, and return the report.

    A missed gate clears the report's "passed", and the model is then not written.
    """
    config, output = config or Config(), Path(output)
    paths = report_paths(config, output, "quantize")
    require_provider(config.provider)
    source = load_model(model)
    stream, evaluation = open_data(source, data, config), _open_eval_data(source, eval_data, config)
    streams = [opened for opened in (stream, evaluation) if opened]
    check_outputs([output, *paths], input_files(source.files, streams, config))
    if not streams:  # a gate that needs data fails now, and not after the work
        check_gates(replace(config, min_speedup=None, max_size=None), None, None, None)
    metric = open_metric(config)

    built = build(source, stream, config, metric, evaluation is None, progress)
    _require_finite_ranges(built.outcome.recipe, source.path)
    quantized = built.outcome.recipe.build(progress)
    verdict, origin = _verdict(built, evaluation, metric, config)
    with tempfile.TemporaryDirectory(dir=scratch().path, ignore_cleanup_errors=True) as folder:
        save_model(quantized, Path(folder) / output.name)
        checked = check(source, Path(folder) / output.name, verdict, config, progress)

    report = new_report("quantize", config)
    report["model"] = model_info(source)
    report["data"] = describe_data(built, stream, evaluation, checked.batches, origin)
    report["warnings"] += [text for opened in streams for text in opened.warnings]
    report["warnings"] += gap_warnings(built.saved) if built.saved else []
    add_plan(report, built.outcome, checked)
    add_check(report, checked, config)
    wanted = report["passed"] or config.keep_failed
    report["output"] = str(output) if wanted else None
    if wanted:
        save_model(quantized, output, keep=source.files)
    write_reports(report, paths)
    return report


def open_data(source: Source, data: Data | None, config: Config) -> BatchStream | None:
    if data is None and not names_data(config):
        return None
    return open_batches(config.data if data is None else data, source.model, config, source.path)


def input_files(
    model_files: Iterable[Path], streams: list[BatchStream], config: Config
) -> list[Path]:
    files = [*model_files, *measuring_inputs(config)]
    files += [Path(config.calibration)] if config.calibration else []
    return files + [file for stream in streams for file in stream.files]


def _open_eval_data(source: Source, data: Data | None, config: Config) -> BatchStream | None:
    if data is not None or config.eval_data:
        whole = replace(config, limit=None, random=None)
        return open_batches(
            config.eval_data if data is None else data, source.model, whole, source.path
        )
    if config.labels:
        raise InputError(f"--labels {config.labels}: labels belong to --eval-data. Give that too.")
    return None


def _require_finite_ranges(recipe: Recipe, path: Path) -> None:
    """Or ruined data would give the float model back, which passes every accuracy gate."""
    if any(choice.precision != "float32" for choice in recipe.plan.layers.values()):
        return
    for name in (name_of(layer.input) for layer in recipe.planner.layers if layer.input):
        tensor = recipe.planner.statistics.get(name)
        if tensor and tensor.non_finite and not tensor.count:
            raise InputError(
                f"{path}: calibration saw only NaN or infinity in {name!r}, so no layer can be "
                "quantized. Check the calibration data and its preprocessing."
            )


def _verdict(
    built: Build, evaluation: BatchStream | None, metric: Metric | None, config: Config
) -> tuple[Verdict | None, EvaluationSource]:
    if evaluation is not None:
        labels = open_labels(replace(config, limit=None))
        verdict = Verdict(evaluation, evaluation.total, metric, labels, evaluation.origins)
        return verdict, "eval-data"
    batches = built.reserve.set_aside or built.reserve.kept
    if not batches:
        return None, "none"
    verdict = Verdict((entry.batch.load() for entry in batches), len(batches), metric)
    if built.reserve.set_aside:
        return verdict, "set-aside"
    return verdict, "calibration" if built.learned else "data"
