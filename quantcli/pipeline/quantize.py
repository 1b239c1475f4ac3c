"""Calibrate, quantize, check and report."""

import time
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path

from quantcli.config import Config
from quantcli.data.stream import Data
from quantcli.errors import InputError, UnknownOperatorError
from quantcli.evaluation.check import Check
from quantcli.evaluation.gates import Measured, check_gates
from quantcli.evaluation.measure import Evaluation
from quantcli.evaluation.structure import float_bytes, large_float_weights
from quantcli.evaluation.verdict import unmeasured
from quantcli.files import PathLike, check_outputs, is_folder
from quantcli.folders import check_folder
from quantcli.graph.segments import is_large
from quantcli.pipeline.checking import Checker, checking_runtime
from quantcli.pipeline.drafts import Draft, file_draft, folder_draft
from quantcli.pipeline.fitting import Fitted, Schedule, fit
from quantcli.pipeline.folder_files import FolderFiles, sort_files
from quantcli.pipeline.gathering import gathered_weights
from quantcli.pipeline.inputs import private_inputs, run_inputs
from quantcli.pipeline.libraries import with_custom_ops
from quantcli.pipeline.quantize_report import Result, quantize_report
from quantcli.pipeline.resuming import checkpoint_of
from quantcli.pipeline.run_data import open_run_data, verdict_set
from quantcli.pipeline.shapes import with_asked_shapes
from quantcli.pipeline.subjects import open_subjects
from quantcli.pipeline.subjects.data_paths import data_paths
from quantcli.pipeline.subjects.subject import Subject
from quantcli.pipeline.time_limit import within_limit
from quantcli.planning.targets import target_of
from quantcli.progress import Progress, silent
from quantcli.report.write import report_paths, write_reports
from quantcli.report_types import Report, Size
from quantcli.runtimes.blas import serial_blas
from quantcli.runtimes.ort.session import require_provider
from quantcli.runtimes.target_runtime import TargetRuntime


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
    """Write a quantized model, or a folder like the one given, and its reports. Return the report.

    A missed gate clears the report's "passed", and the model is then not written.
    """
    started = time.monotonic()
    config = config or Config()
    output = Path(output)
    into_folder = is_folder(model)
    if config.suffix and not into_folder:
        raise InputError(
            f"--suffix {config.suffix}: names the graphs of a folder, and {model} is not one. "
            "Give the whole name with -o."
        )
    reports = report_paths(config, output, "quantize", is_folder=into_folder)
    require_provider(config.provider)
    runtime = checking_runtime(config)

    subjects = _open(model, data, eval_data, config)
    run_data = [open_run_data(subject, data, eval_data) for subject in subjects]
    streams = [stream for own in run_data for stream in own.streams]
    if all(own.is_builtin or not own.streams for own in run_data):
        # A gate that needs data fails now, and not after the work.
        check_gates(replace(config, min_speedup=None, max_size=None), Measured())

    checkpoint = partial(checkpoint_of, output=output, into_folder=into_folder)
    checkpoints = [checkpoint(subject, graph) for subject in subjects for graph in subject.graphs]
    inputs = list(run_inputs(subjects, streams, config))
    files = None
    if into_folder:
        graphs = [file for subject in subjects for file in subject.files]
        carried = [file for subject in subjects for file in subject.carried_files]
        private = list(private_inputs(data, streams, config))
        files = sort_files(Path(model), graphs, private, carried)
    drafting = _drafting(output, files, [*reports, *checkpoints], inputs, config.suffix)

    schedule = Schedule(subjects, started, progress, checkpoint)
    with drafting as draft:
        results = [
            _checked(subject, fit(subject, own, schedule), draft, runtime, progress, started)
            for subject, own in zip(subjects, run_data, strict=True)
        ]
        report, shown = quantize_report(results, config, started)
        draft.is_wanted = report["passed"] or config.keep_failed
    report["output"] = str(output) if draft.is_wanted else None
    if files:
        report["data"]["notes"] += files.notes()
    write_reports(report, reports, shown)
    for path in checkpoints:
        path.unlink(missing_ok=True)
    return report


def _open(
    model: PathLike, data: Data | None, eval_data: Data | None, config: Config
) -> list[Subject]:
    has_data = data is not None or bool(config.data or config.loader)
    fixes = has_data or target_of(config).needs_static_shapes
    paths = data_paths(config, data, eval_data, judges=True)
    subjects = with_asked_shapes(open_subjects(model, config, paths), fixes=fixes)
    for subject in subjects:
        subject.require_runnable()
    return subjects


def _drafting(
    output: Path,
    files: FolderFiles | None,
    others: Sequence[Path],
    inputs: Sequence[Path],
    suffix: str | None,
) -> AbstractContextManager[Draft]:
    """It refuses an output, or one of the `others` that are written, that must not be."""
    if files is None:
        check_outputs([output, *others], inputs)
        return file_draft(output)
    if output.suffix == ".onnx":
        raise InputError(
            f"{output}: a folder is quantized into a folder. Name one, or give the .onnx file in "
            f"{files.root} as the model."
        )
    check_folder(output, inputs, others, holds="a model")
    check_outputs([*(output / name for name in files.copied), *others], inputs)
    return folder_draft(output, files, others, suffix)


def _checked(
    subject: Subject,
    fitted: Fitted,
    draft: Draft,
    runtime: TargetRuntime,
    progress: Progress,
    started: float,
) -> Result:
    """Write the graphs, and judge them as they were written."""
    written = {
        source: draft.save(source, model)
        for graph in fitted.graphs
        for source, model in subject.parted(graph.source, graph.model)
    }
    originals = {new: old for old, new in written.items()}
    checker = Checker(
        subject,
        fitted.criteria,
        runtime,
        progress,
        label=lambda source: f"{originals[source].path}, once quantized",
        prepared={
            graph.source.path: graph.built.prepared
            for graph in fitted.graphs
            if graph.source in written and not is_large(graph.source.model)
        },
    )
    eval_set, evaluation_source = verdict_set(
        fitted.data,
        fitted.data_split,
        subject.config,
        learned=fitted.learned,
        saved_batches=fitted.saved_batches,
    )
    if eval_set and subject.feeds_are_samples:  # or else the search scored another task
        eval_set = replace(eval_set, from_search=fitted.graphs[0].built.outcome.estimate)
    cut_short: list[str] = []
    if eval_set and fitted.data.held_out and subject.config.time_limit:
        eval_set = within_limit(eval_set, subject.config.time_limit, started, cut_short)
    try:
        check = checker.check(list(originals), eval_set)
    except UnknownOperatorError as error:
        verdict = unmeasured(fitted.criteria.task, "the model could not be run")
        check = Check(Evaluation(Measured(*verdict)), {}, [], [str(error)])
    check.warnings += cut_short
    size = Size(
        reference_bytes=subject.bytes,
        bytes=sum(source.bytes for source in originals),
        float_bytes=sum(float_bytes(source.model) for source in originals),
        float_weights=gathered_weights(
            {subject.name_of(old): large_float_weights(new.model) for old, new in written.items()}
        ),
    )
    check.evaluation.measured = replace(check.evaluation.measured, size=size)
    written_bytes = {source.path: new.bytes for source, new in written.items()}
    return Result(subject, fitted, check, evaluation_source, written_bytes)
