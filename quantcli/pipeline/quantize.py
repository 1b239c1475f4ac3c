"""Calibrate, quantize, check and report."""

import tempfile
from dataclasses import replace
from pathlib import Path

from quantcli.config import Config
from quantcli.data.stream import BatchStream, Data, open_batches
from quantcli.errors import InputError
from quantcli.evaluation.error import Metric
from quantcli.evaluation.gates import check_gates
from quantcli.evaluation.layers import describe_layers
from quantcli.files import PathLike, check_outputs
from quantcli.graph.load import Source, load_model
from quantcli.graph.save import save_model
from quantcli.graph.session import require_provider
from quantcli.graph.storage import scratch
from quantcli.pipeline import advice
from quantcli.pipeline.build import Build, build
from quantcli.pipeline.check import Check, Verdict, check
from quantcli.pipeline.describe import describe_layer, describe_scaled_tensors, unseen_warnings
from quantcli.pipeline.measure import measuring_inputs, open_labels, open_metric
from quantcli.pipeline.record import data_info, model_info, new_report, statistics_data_info
from quantcli.pipeline.search import Outcome
from quantcli.planning.choices import unmatched_patterns
from quantcli.progress import Progress, silent
from quantcli.record import DataInfo, EvaluationSource, Report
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
    inputs = [
        *source.files,
        *measuring_inputs(config),
        *map(Path, filter(None, [config.calibration])),
    ]
    inputs += [file for opened in (stream, evaluation) if opened for file in opened.files]
    check_outputs([output, *paths], inputs)
    if stream is None and evaluation is None:
        check_gates(replace(config, min_speedup=None, max_size=None), None, None, None)
    metric = open_metric(config)

    built = build(source, stream, config, metric, evaluation is None, progress)
    quantized = built.outcome.recipe.build(progress)
    verdict, origin = _verdict(built, evaluation, metric, config)
    with tempfile.TemporaryDirectory(dir=scratch().path, ignore_cleanup_errors=True) as folder:
        save_model(quantized, Path(folder) / output.name)
        checked = check(source, Path(folder) / output.name, verdict, config, progress)

    report = new_report("quantize", config)
    report["model"] = model_info(source)
    report["data"] = _data_info(built, stream, evaluation, checked.batches, origin)
    report["warnings"] += [
        text for opened in (stream, evaluation) if opened for text in opened.warnings
    ]
    _add_plan(report, built.outcome, checked)
    _add_check(report, checked, config)
    wanted = report["passed"] or config.keep_failed
    report["output"] = str(output) if wanted else None
    if wanted:
        save_model(quantized, output, keep=source.files)
    write_reports(report, paths)
    return report


def open_data(source: Source, data: Data | None, config: Config) -> BatchStream | None:
    if data is None and not (config.data or config.loader or config.random):
        return None
    return open_batches(config.data if data is None else data, source.model, config, source.path)


def _open_eval_data(source: Source, data: Data | None, config: Config) -> BatchStream | None:
    if data is not None or config.eval_data:
        whole = replace(config, limit=None, random=None)
        return open_batches(
            config.eval_data if data is None else data, source.model, whole, source.path
        )
    if config.labels:
        raise InputError(f"--labels {config.labels}: labels belong to --eval-data. Give that too.")
    return None


def _verdict(
    built: Build, evaluation: BatchStream | None, metric: Metric | None, config: Config
) -> tuple[Verdict | None, EvaluationSource]:
    if evaluation is not None:
        labels = open_labels(replace(config, limit=None))
        return Verdict(
            evaluation, evaluation.total, metric, labels, evaluation.origins
        ), "eval-data"
    batches = built.reserve.set_aside or built.reserve.kept
    if not batches:
        return None, "none"
    verdict = Verdict((entry.batch.load() for entry in batches), len(batches), metric)
    return (
        verdict,
        "set-aside" if built.reserve.set_aside else "calibration" if built.learned else "data",
    )


def _data_info(
    built: Build,
    stream: BatchStream | None,
    evaluation: BatchStream | None,
    evaluated: int,
    origin: EvaluationSource,
) -> DataInfo:
    info = data_info(
        stream or evaluation, built.reserve.calibrating if built.learned else 0, evaluated, origin
    )
    if stream and evaluation:
        info["skipped"] += evaluation.skipped
    if built.saved:
        saved = statistics_data_info(built.saved)
        info["calibration_batches"], info["shapes"] = saved["calibration_batches"], saved["shapes"]
        info["random"] |= saved["random"]
    return info


def _add_plan(report: Report, outcome: Outcome, checked: Check) -> None:
    recipe = outcome.recipe
    planner = recipe.planner
    report["steps"] = outcome.steps
    report["tensors"] = describe_scaled_tensors(planner.statistics, recipe.plan.scales)
    for name in recipe.origins.keys() & report["tensors"].keys():
        report["tensors"][name]["rescaled_from"] = recipe.origins[name]
    running = {layer["name"]: layer for layer in checked.layers if "kernel" in layer}
    report["layers"] = []
    for layer in planner.layers:
        info = describe_layer(layer, recipe.plan)
        if found := running.get(layer.name):
            info["kernel"], info["integer_kernel"] = found["kernel"], found["integer_kernel"]
        if layer.key in outcome.sensitivity:
            info["sensitivity"] = outcome.sensitivity[layer.key]
        report["layers"].append(info)
    planned = {layer.name for layer in planner.layers}
    report["layers"] += [
        {**layer, "reason": "already quantized in the source model"}
        for layer in describe_layers(planner.model, None)
        if layer["name"] not in planned and not layer["precision"].startswith("float")
    ]
    report["warnings"] += unmatched_patterns(planner.layers, planner.config)
    report["warnings"] += planner.target.objections(planner.model)
    if planner.config.effective_mode == "static":
        report["warnings"] += unseen_warnings(planner.layers, planner.statistics)


def _add_check(report: Report, checked: Check, config: Config) -> None:
    report["size"], report["kernels"] = checked.size, checked.kernels
    if checked.quality:
        report["quality"] = checked.quality
    if checked.speed:
        report["speed"] = checked.speed
    report["gates"] = check_gates(config, checked.quality, checked.speed, checked.size)
    report["passed"] = all(gate["passed"] for gate in report["gates"])
    report["warnings"] += [*checked.warnings, *advice.warnings(report, config)]
    report["advice"] = list(advice.advice(report, config))
