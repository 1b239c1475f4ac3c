"""Describe a model or a statistics file, without data."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from quantcli.calibration.qcal import is_qcal, read_qcal
from quantcli.config import Config
from quantcli.data.needs import Needs, data_needed
from quantcli.data.reading import Reading
from quantcli.errors import InputError
from quantcli.evaluation.layers import describe_layers
from quantcli.evaluation.structure import describe_structure
from quantcli.files import PathLike, check_outputs, is_folder
from quantcli.graph.load import Source
from quantcli.graph.signature import input_ports
from quantcli.pipeline.gathering import add_graph, gathered_structure
from quantcli.pipeline.inputs import run_inputs
from quantcli.pipeline.libraries import with_custom_ops
from quantcli.pipeline.subjects import open_subjects
from quantcli.pipeline.subjects.subject import Subject, info_of
from quantcli.report.common import new_report, statistics_data_info
from quantcli.report.describe import describe_tensors
from quantcli.report.write import report_paths, write_reports
from quantcli.report_types import (
    LayerInfo,
    Report,
    StatisticsInfo,
    falls_back_to_float,
    is_float_layer,
)
from quantcli.runtimes.ort import OnnxRuntime


@with_custom_ops
def inspect(path: PathLike, config: Config | None = None) -> Report:
    """What a .onnx file, a model's folder or a .qcal file holds."""
    config = config or Config()
    path = Path(path)
    reports = report_paths(config, None, "inspect")
    report = new_report("inspect", config)
    if not is_folder(path) and is_qcal(path):
        check_outputs(reports, [path])
        _add_statistics(report, path, config)
    else:
        subjects = open_subjects(path, config)
        check_outputs(reports, run_inputs(subjects, [], config))
        _add_subjects(report, subjects, config)
    write_reports(report, reports)
    return report


def _add_statistics(report: Report, path: Path, config: Config) -> None:
    statistics = read_qcal(path)
    report["statistics"] = StatisticsInfo(
        path=str(path),
        bytes=path.stat().st_size,
        fingerprint=statistics.fingerprint,
        batches=len(statistics.batches),
    )
    report["data"] = statistics_data_info(statistics)
    report["tensors"] = describe_tensors(statistics.tensors, config, statistics.feature_maps)


def _add_subjects(report: Report, subjects: Sequence[Subject], config: Config) -> None:
    report["model"] = info_of(subjects)
    structures = {}
    for subject in subjects:
        for source in subject.sources:
            name = subject.name_of(source)
            structures[name] = describe_structure(source.model, _needs(subject).sentences)
            add_graph(report, _graph_report(source, config), name)
        try:
            subject.require_runnable()
        except InputError as error:
            report["warnings"].append(str(error))
    report["structure"] = gathered_structure(structures)
    report["advice"] = [_command_to_try(subjects, report["layers"])]


def _graph_report(source: Source, config: Config) -> Report:
    report = new_report("inspect", config)
    try:
        kernels = OnnxRuntime(source.path, config.provider, config.threads).kernels(source.model)
        report["kernels"] = kernels.counts
    except InputError as error:  # a model that does not load is the one most worth a look
        kernels = None
        report["warnings"].append(str(error))
    report["layers"] = describe_layers(source.model, kernels)
    if unfused := [layer["name"] for layer in report["layers"] if falls_back_to_float(layer)]:
        report["warnings"].append(
            f"{len(unfused)} layer(s) with quantized weights and input run in float in ONNX "
            f"Runtime, and gain no speed there. The first is {unfused[0]}."
        )
    return report


def _needs(subject: Subject) -> Needs:
    model = subject.sample_model
    return data_needed(Reading(model, input_ports(model), subject.config, subject.sources[0].path))


def _command_to_try(subjects: Sequence[Subject], layers: list[LayerInfo]) -> str:
    subject = subjects[0]
    model = shlex.quote(str(subject.root))
    data = " ".join(_needs(subject).flags)
    if len(subjects) > 1:  # separate graphs, which only a recording can feed
        data = "--data feeds/"
    if any(not is_float_layer(layer) for layer in layers):
        reference = "FLOAT/" if subject.is_folder else "FLOAT.onnx"
        command = f"quantcli compare {reference} {model} {data}"
    else:
        output = "quantized/" if subject.is_folder else f"{subject.root.stem}.int8.onnx"
        command = f"quantcli quantize {model} {data} -o {shlex.quote(output)}"
    if len(subjects) > 1:
        return f"quantcli record -o feeds/ -- python app.py && {command}"
    return command
