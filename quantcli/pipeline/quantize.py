"""Calibrate, quantize, check and report."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from quantcli.calibration.checkpoint import checkpoint_path
from quantcli.config import Config
from quantcli.data.builtin_sentences import builtin_batches
from quantcli.data.conform import listed
from quantcli.data.stream import BatchStream, Data, open_batches
from quantcli.errors import InputError
from quantcli.evaluation.check import Checker, checking_runtime
from quantcli.evaluation.gates import Measured, check_gates
from quantcli.evaluation.measure import EvalSet, Peeked, open_labels
from quantcli.evaluation.views import ShownSample
from quantcli.files import PathLike, check_outputs
from quantcli.graph.edit import name_of
from quantcli.graph.load import Source, load_model
from quantcli.graph.prepare.defaults import frozen_inputs
from quantcli.graph.save import save_model
from quantcli.graph.storage import scratch_folder
from quantcli.numerics.formats import FLOAT32
from quantcli.pipeline.build import Build, build, finished
from quantcli.pipeline.compare import measuring_inputs
from quantcli.pipeline.first_look import MOST_BYTES_TO_OPEN_TWICE
from quantcli.pipeline.libraries import with_custom_ops
from quantcli.pipeline.shapes import with_shapes
from quantcli.planning.targets import target_of
from quantcli.progress import Progress, silent
from quantcli.report.common import data_info, model_info, new_report, statistics_data_info
from quantcli.report.describe import gap_warnings
from quantcli.report.quantization import add_check, add_plan
from quantcli.report.write import report_paths, write_reports
from quantcli.report_types import DataInfo, EvaluationSource, Report
from quantcli.runtimes.blas import serial_blas
from quantcli.runtimes.ort.session import require_provider
from quantcli.search.recipe import Recipe

_LATE = 1.25  # times --time-limit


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
    """Write a quantized model and its reports, and return the report.

    A missed gate clears the report's "passed", and the model is then not written.
    """
    config, output = config or Config(), Path(output)
    paths = report_paths(config, output, "quantize")
    report, shown = quantize_graph(
        model, data, output, paths, checkpoint_path(output), config, eval_data, progress
    )
    write_reports(report, paths, shown)
    return report


def quantize_graph(
    model: PathLike,
    data: Data | None,
    output: Path,
    paths: list[Path],
    checkpoint: Path,
    config: Config,
    eval_data: Data | None,
    progress: Progress,
) -> tuple[Report, Sequence[ShownSample]]:
    """Write the model. The reports, at `paths`, are left to the caller."""
    started = time.monotonic()
    require_provider(config.provider)
    target_runtime = checking_runtime(config)
    source = load_model(model)
    has_data = data is not None or bool(config.data or config.loader)
    source, config = with_shapes(source, config, has_data or target_of(config).needs_static_shapes)
    stream, evaluation = open_data(source, data, config), _open_eval_data(source, eval_data, config)
    streams = [opened for opened in (stream, evaluation) if opened]
    check_outputs([output, checkpoint, *paths], input_files(source.files, streams, config))
    probes = None
    if not streams:
        # A gate that needs data fails now, and not after the work.
        check_gates(replace(config, min_speedup=None, max_size=None), Measured())
        probes = None if config.calibration else builtin_batches(source.model, config, source.path)
    fitting, held_out = (Peeked(s) if s else None for s in (stream or probes, evaluation))

    built = build(
        source,
        fitting,
        config,
        progress,
        held_out,
        held_out is None,
        bool(probes),
        checkpoint,
        started,
    )
    require_finite_ranges(built.outcome.recipe, source.path)
    quantized = finished(built.outcome.recipe, source, config, progress)
    eval_set, origin = _eval_set(built, fitting, held_out, bool(probes), config)
    prepared = built.prepared if source.bytes <= MOST_BYTES_TO_OPEN_TWICE else None
    checker = Checker(source, prepared, built.criteria, target_runtime, config, progress)
    with scratch_folder() as folder:
        save_model(quantized, folder / output.name)
        checked = checker.check(folder / output.name, eval_set)

    report = new_report("quantize", config)
    report["model"] = model_info(source)
    batches = checked.evaluation.batches
    report["data"] = _describe_data(built, stream or probes, evaluation, batches, origin)
    report["warnings"] += [text for opened in streams for text in opened.warnings]
    report["warnings"] += gap_warnings(built.saved) if built.saved else []
    add_plan(report, built.outcome, checked, config)
    add_check(report, built.outcome, checked, config)
    report["warnings"] += lateness(started, config)
    if frozen := frozen_inputs(source.model):
        report["warnings"].append(
            f"The input(s) {listed(map(repr, frozen))} had default values, and are now constants."
        )
    if built.restored:
        report["data"]["notes"].append(f"Resumed with {built.restored} saved result(s).")
    elif config.resume:
        report["data"]["notes"].append("No checkpoint was found, so the search began anew.")
    wanted = report["passed"] or config.keep_failed
    report["output"] = str(output) if wanted else None
    if wanted:
        save_model(quantized, output, keep=source.files)
    checkpoint.unlink(missing_ok=True)
    return report, checked.evaluation.shown


def lateness(started: float, config: Config) -> Iterator[str]:
    if config.time_limit and (spent := time.monotonic() - started) > _LATE * config.time_limit:
        yield (
            f"--time-limit {config.time_limit:g}: the run took {spent:.0f} s, because calibration "
            "and the check alone need that long. Give less, with --limit or a smaller --eval-data."
        )


def open_data(source: Source, data: Data | None, config: Config) -> BatchStream | None:
    if data is None and not config.names_data:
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


def require_finite_ranges(recipe: Recipe, path: Path) -> None:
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


def _eval_set(
    built: Build, fitting: Peeked | None, held_out: Peeked | None, probes: bool, config: Config
) -> tuple[EvalSet | None, EvaluationSource]:
    if held_out is not None:
        stream, labels = held_out.stream, open_labels(replace(config, limit=None))
        return EvalSet(
            held_out.with_origins(),
            stream.total,
            labels,
            guessed=stream.guessed,
            first=held_out.first,
        ), "eval-data"
    entries = built.data_split.set_aside or built.data_split.kept
    if fitting is None or not entries:
        return None, "none"
    origin: EvaluationSource = "calibration" if built.learned else "data"
    origin = "set-aside" if built.data_split.set_aside else origin
    doubts = ["no data was given, so built-in sentences stood in for it"] * probes
    doubts += ["the same batches calibrated it"] * (origin == "calibration")
    batches = ((entry.batch.load(), fitting.origins[entry.number]) for entry in entries)
    stream = fitting.stream
    return EvalSet(
        batches, len(entries), None, stream.random, stream.guessed, doubts, fitting.first
    ), origin


def _describe_data(
    built: Build,
    stream: BatchStream | None,
    evaluation: BatchStream | None,
    evaluated: int,
    origin: EvaluationSource,
) -> DataInfo:
    info = data_info(
        stream or evaluation,
        built.data_split.calibrating if built.learned else 0,
        evaluated,
        origin,
    )
    if stream and evaluation:
        info["skipped"] += evaluation.skipped
    if built.saved:
        saved = statistics_data_info(built.saved)
        info["calibration_batches"], info["shapes"] = saved["calibration_batches"], saved["shapes"]
        info["random"] |= saved["random"]
        digests = {digest for _, digest in built.saved.batches}
        if origin == "set-aside" and any(x.digest in digests for x in built.data_split.set_aside):
            info["notes"].append(
                "The verdict's batches also set ranges in the --calibration file. For a verdict "
                "on unseen data, give --eval-data."
            )
    return info
