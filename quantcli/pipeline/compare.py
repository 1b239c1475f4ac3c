"""Judge one model against another, whoever made them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from quantcli.arrays import Batch
from quantcli.config import Config
from quantcli.data.stream import Data
from quantcli.errors import InputError
from quantcli.evaluation.check import Check
from quantcli.evaluation.layer_errors import layer_errors
from quantcli.evaluation.measure import open_labels
from quantcli.files import PathLike, check_outputs
from quantcli.graph.load import Source
from quantcli.graph.signature import input_ports, output_ports
from quantcli.pipeline.checking import Checker, checking_runtime
from quantcli.pipeline.gathering import add_graph, gathered_data
from quantcli.pipeline.given import read_all_given
from quantcli.pipeline.inputs import run_inputs
from quantcli.pipeline.joint_check import gathered_checks
from quantcli.pipeline.libraries import with_custom_ops
from quantcli.pipeline.run_data import eval_set_of
from quantcli.pipeline.samples import SampleSet
from quantcli.pipeline.subjects import open_alike
from quantcli.pipeline.subjects.data_paths import data_paths
from quantcli.pipeline.subjects.subject import Subject, info_of
from quantcli.progress import Progress, silent
from quantcli.report.common import data_info, new_report
from quantcli.report.measured import add_measured, add_runtime
from quantcli.report.text import exclude_flag
from quantcli.report.write import report_paths, write_reports
from quantcli.report_types import Report, Size, is_float_layer
from quantcli.runtimes.target_runtime import TargetRuntime

_SAMPLES_INSIDE = 2  # of each kept batch: every layer's output is in memory at once


@with_custom_ops
def compare(
    reference: PathLike,
    other: PathLike,
    data: Data | None = None,
    config: Config | None = None,
    *,
    progress: Progress = silent,
) -> Report:
    """Error, speed and size of `other` against `reference`. A missed gate clears "passed"."""
    config = config or Config()
    reports = report_paths(config, None, "compare")
    runtime = checking_runtime(config, config.provider)
    if data is None:
        data = config.eval_data or config.data or None
    paths = data_paths(replace(config, eval_data=()), data, judges=True)
    subjects, others = open_alike([reference, other], config, paths)
    given = {id(subject): samples for subject, samples in read_all_given(subjects, data)}
    streams = [samples.stream for samples in given.values()]
    check_outputs(reports, run_inputs([*subjects, *others], streams, config))

    report = new_report("compare", config)
    report["model"] = info_of(subjects)
    report["other"] = info_of(others)
    checks = []
    described = []
    for subject, counterpart in zip(subjects, others, strict=True):
        samples = given.get(id(subject))
        check = _check(subject, counterpart, samples, runtime, progress)
        checks.append(check)
        stream = samples.stream if samples else None
        described.append(data_info(stream, 0, check.evaluation.batches, "data"))
        described[-1]["notes"] += subject.notes()
        theirs = subject.with_sources(counterpart.sources)
        try:
            _trace(report, subject, theirs, check.evaluation.kept, runtime, progress)
        except InputError as error:
            report["warnings"].append(f"Error could not be traced to layers. {error}")

    check = gathered_checks(subjects, checks)
    report["data"] = gathered_data(subjects, described)
    data_warnings = [text for stream in streams for text in stream.warnings]
    report["warnings"][:0] = [*data_warnings, *check.evaluation.warnings, *check.warnings]
    add_measured(report, check.evaluation.measured, config)
    add_runtime(report, check)
    report["layers"] = check.layers
    report["advice"] += _advice(report)
    write_reports(report, reports, check.evaluation.shown)
    return report


def _check(
    subject: Subject,
    other: Subject,
    samples: SampleSet | None,
    runtime: TargetRuntime,
    progress: Progress,
) -> Check:
    if subject.feeds_are_samples:
        _require_same_outputs(subject.sources[0], other.sources[0])
    eval_set = None
    if samples:
        eval_set = replace(eval_set_of(samples), labels=open_labels(subject.config))
    criteria = subject.criteria(samples.first if samples else [])
    check = Checker(subject, criteria, runtime, progress).check(other.sources, eval_set)
    size = Size(reference_bytes=subject.bytes, bytes=other.bytes)
    check.evaluation.measured = replace(check.evaluation.measured, size=size)
    return check


def _require_same_outputs(first: Source, second: Source) -> None:
    found = [port.name for port in output_ports(second.model)]
    for port in output_ports(first.model):
        if port.name not in found:
            raise InputError(
                f"{second.path}: lacks the output {port.name!r} of {first.path} (it has "
                f"{', '.join(found)[:200]}). Give models with the same output names."
            )


def _trace(
    report: Report,
    subject: Subject,
    other: Subject,
    samples: Sequence[Batch],
    runtime: TargetRuntime,
    progress: Progress,
) -> None:
    """Add where error enters each graph. Both are given the float model's feeds."""
    if not samples:
        return
    open_float = cache(subject.open_float)
    for run in subject.runs(samples, open_float):
        ours = subject.traceable(run.source, run.phase)
        theirs = other.traceable(other.source_of(run.phase), run.phase)
        if ours is None or theirs is None:
            continue
        feeds = [_shortened(feed, ours) for feed in run.feeds]
        batches = progress(feeds, "Tracing error", len(feeds))
        part = new_report("compare", subject.config)
        part["layer_errors"] = layer_errors(ours, theirs, batches, runtime.simulator(theirs.path))
        add_graph(report, part, other.name_of(theirs))


def _shortened(batch: Batch, source: Source) -> Batch:
    """The first samples of a batch, if every input has the same free batch axis."""
    ports = input_ports(source.model)
    free = all(p.shape and not p.sequence and not isinstance(p.shape[0], int) for p in ports)
    if not free or len({len(array) for array in batch.values()}) != 1:
        return batch
    return {name: array[:_SAMPLES_INSIDE] for name, array in batch.items()}


def _advice(report: Report) -> Iterator[str]:
    quantized = {layer["name"] for layer in report["layers"] if not is_float_layer(layer)}
    errors = report.get("layer_errors", [])
    if worst := next((row for row in errors if row["name"] in quantized), None):
        yield (
            f"Of the quantized layers, {worst['name']} adds the most error to its own result, "
            "which the outputs may or may not feel. To try it in float, quantize with "
            f"{exclude_flag(worst['name'])}"
        )
