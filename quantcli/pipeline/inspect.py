"""Describe a model or a statistics file, without data."""

import shlex
from pathlib import Path

from quantcli.calibration.qcal import is_qcal, read_qcal
from quantcli.config import Config
from quantcli.errors import InputError
from quantcli.evaluation.layers import describe_layers
from quantcli.evaluation.structure import describe_structure, takes_images
from quantcli.files import PathLike, check_outputs
from quantcli.graph.load import Source, load_model
from quantcli.graph.signature import ids_port, input_ports
from quantcli.pipeline.libraries import with_custom_ops
from quantcli.report.common import model_info, new_report, statistics_data_info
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
    """What a .onnx or .qcal file holds."""
    config, path = config or Config(), Path(path)
    paths = report_paths(config, None, "inspect")
    report = new_report("inspect", config)
    if is_qcal(path):
        check_outputs(paths, [path])
        _add_statistics(report, path, config)
    else:
        source = load_model(path)
        check_outputs(paths, source.files)
        add_model(report, source, config)
    write_reports(report, paths)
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


def add_model(report: Report, source: Source, config: Config) -> None:
    report["model"] = model_info(source)
    report["structure"] = describe_structure(source.model)
    try:
        kernels = OnnxRuntime(source.path, config.provider, config.threads).kernels(source.model)
        report["kernels"] = kernels.counts
    except InputError as error:  # a model that does not load is the one most worth a look
        kernels = None
        report["warnings"].append(str(error))
    report["layers"] = layers = describe_layers(source.model, kernels)
    if unfused := [layer["name"] for layer in layers if falls_back_to_float(layer)]:
        report["warnings"].append(
            f"{len(unfused)} layer(s) with quantized weights and input run in float in ONNX "
            f"Runtime, and gain no speed there. The first is {unfused[0]}."
        )
    report["advice"] = [_command_to_try(source, layers)]


def _command_to_try(source: Source, layers: list[LayerInfo]) -> str:
    inputs, model = input_ports(source.model), shlex.quote(str(source.path))
    data = "--data samples/"
    if ids_port(inputs):
        data = "--data samples.txt --tokenizer tokenizer.json"
    elif takes_images(inputs):
        data = "--data images/"
    if any(not is_float_layer(layer) for layer in layers):
        return f"quantcli compare FLOAT.onnx {model} {data}"
    output = shlex.quote(f"{source.path.stem}.int8.onnx")
    return f"quantcli quantize {model} {data} -o {output}"
