"""Describe a model or a statistics file, without data."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from quantcli.calibration.qcal import is_qcal, read_qcal
from quantcli.config import Config
from quantcli.errors import InputError
from quantcli.evaluation.layers import describe_layers
from quantcli.evaluation.structure import describe_structure, takes_images
from quantcli.files import PathLike, check_outputs, is_folder
from quantcli.graph.load import Source
from quantcli.graph.signature import ids_port, input_ports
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
            structures[name] = describe_structure(source.model)
            add_graph(report, _graph_report(source, config), name)
        try:
            subject.require_runnable()
        except InputError as error:
            report["warnings"].append(str(error))
    report["structure"] = gathered_structure(structures)
    report["advice"] = [_command_to_try(subjects[0], report["layers"])]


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


def _command_to_try(subject: Subject, layers: list[LayerInfo]) -> str:
    inputs = input_ports(subject.sources[0].model)
    model = shlex.quote(str(subject.root))
    data = "--data samples/"
    if ids_port(inputs):
        data = "--data samples.txt"
        if not subject.is_folder:
            data += " --tokenizer tokenizer.json"
    elif takes_images(inputs):
        data = "--data images/"
    if any(not is_float_layer(layer) for layer in layers):
        reference = "FLOAT/" if subject.is_folder else "FLOAT.onnx"
        return f"quantcli compare {reference} {model} {data}"
    output = "quantized/" if subject.is_folder else f"{subject.root.stem}.int8.onnx"
    return f"quantcli quantize {model} {data} -o {shlex.quote(output)}"
