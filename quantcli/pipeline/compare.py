"""Judge one model against another, whoever made them."""

import copy
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from quantcli.arrays import Batch
from quantcli.config import Config
from quantcli.data.stream import BatchStream, Data, open_batches
from quantcli.data.user_code import function_file, load_function
from quantcli.errors import InputError
from quantcli.evaluation.accuracy import Predictions, class_output
from quantcli.evaluation.error import Comparison
from quantcli.evaluation.gates import check_gates
from quantcli.evaluation.kernels import fused_kernels
from quantcli.evaluation.labels import Labels
from quantcli.evaluation.latency import measure_speed
from quantcli.evaluation.layer_errors import layer_errors
from quantcli.evaluation.layers import describe_layers
from quantcli.files import PathLike, check_outputs
from quantcli.graph.interface import input_ports, output_ports
from quantcli.graph.load import Source, load_model
from quantcli.graph.session import Session
from quantcli.pipeline.record import data_info, model_info, new_report
from quantcli.progress import Progress, silent
from quantcli.record import LayerError, LayerInfo, Quality, Report, Size
from quantcli.report.write import report_paths, write_reports

_KEPT_BATCHES = 4  # for timing, and for looking inside the models
_SAMPLES_INSIDE = 2  # of each kept batch: every layer's output is in memory at once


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
    paths = report_paths(config, None, "compare")
    first, second = load_model(reference), load_model(other)
    require_same_inputs(first, second)
    _require_same_outputs(first, second)
    data = (config.data or config.eval_data) if data is None else data
    stream = open_batches(data, first.model, config, first.path)
    inputs = [*first.files, *second.files, *stream.files]
    inputs += [function_file(config.metric)] if config.metric else []
    check_outputs(paths, inputs + ([Path(config.labels)] if config.labels else []))

    comparison = Comparison(load_function(config.metric, "--metric") if config.metric else None)
    kernels = fused_kernels(second.model, second.path, config.provider, config.threads)
    sessions = Session(first.model, first.path, config.provider, config.threads), kernels.session
    quality, kept = _run_both(sessions, stream, comparison, config, progress)

    report = new_report("compare", config)
    report["model"], report["other"] = model_info(first), model_info(second)
    report["data"] = data_info(stream, 0, comparison.batches, "data")
    report["quality"] = quality
    report["speed"] = measure_speed(*sessions, kept)
    report["size"] = Size(reference_bytes=first.bytes, bytes=second.bytes)
    report["kernels"] = kernels.counts
    report["layers"] = describe_layers(second.model, kernels)
    report["gates"] = check_gates(config, quality, report["speed"], report["size"])
    report["passed"] = all(gate["passed"] for gate in report["gates"])
    report["warnings"] += stream.warnings
    report["warnings"] += [
        f"The output {name!r} was not compared, so only --metric can judge it: {why}."
        for name, why in quality["not_compared"].items()
    ]

    del sessions, kernels  # make room for the pair that looks inside
    small = progress([_shortened(batch, first) for batch in kept], "Tracing error", len(kept))
    try:
        report["layer_errors"] = layer_errors(first, second, small, config.provider, config.threads)
    except InputError as error:
        report["warnings"].append(f"Error could not be traced to layers. {error}")
    report["advice"] = _advice(report.get("layer_errors", []), report["layers"])
    write_reports(report, paths)
    return report


def require_same_inputs(first: Source, second: Source) -> None:
    wanted, found = (
        sorted(f"{port.name} ({port.dtype})" for port in input_ports(source.model))
        for source in (first, second)
    )
    if wanted != found:
        raise InputError(
            f"{second.path}: takes {', '.join(found)}, but {first.path} takes {', '.join(wanted)}. "
            "Give models with the same inputs."
        )


def _require_same_outputs(first: Source, second: Source) -> None:
    found = [port.name for port in output_ports(second.model)]
    for port in output_ports(first.model):
        if port.name not in found:
            raise InputError(
                f"{second.path}: lacks the output {port.name!r} of {first.path} (it has "
                f"{', '.join(found)[:200]}). Give models with the same output names."
            )


def _run_both(
    sessions: Sequence[Session],
    stream: BatchStream,
    comparison: Comparison,
    config: Config,
    progress: Progress,
) -> tuple[Quality, list[Batch]]:
    labels = Labels(Path(config.labels), config.limit is not None) if config.labels else None
    predictions = Predictions(), Predictions()
    kept: list[Batch] = []
    for batch in progress(stream, "Comparing", stream.total):
        outputs = [session.run(batch) for session in sessions]
        if len(kept) < _KEPT_BATCHES:
            kept.append(copy.deepcopy(batch))  # a loader may fill the same arrays again
        if labels:
            name = class_output(outputs[0])
            for prediction, output in zip(predictions, outputs, strict=True):
                prediction.add(output, name)
        comparison.add(batch, *outputs)
    quality = comparison.quality()
    if labels:
        quality["reference_accuracy"] = predictions[0].accuracy(labels, stream.origins)
        quality["accuracy"] = predictions[1].accuracy(labels, stream.origins)
    return quality, kept


def _shortened(batch: Batch, source: Source) -> Batch:
    """The first samples of a batch, if every input has the same free batch axis."""
    ports = input_ports(source.model)
    free = all(p.shape and not p.sequence and not isinstance(p.shape[0], int) for p in ports)
    if not free or len({len(array) for array in batch.values()}) != 1:
        return batch
    return {name: array[:_SAMPLES_INSIDE] for name, array in batch.items()}


def _advice(errors: list[LayerError], layers: list[LayerInfo]) -> list[str]:
    quantized = {layer["name"] for layer in layers if not layer["precision"].startswith("float")}
    worst = next((row for row in errors if row["name"] in quantized), None)
    if worst is None:
        return []
    pattern = shlex.quote(f"^{re.escape(worst['name'])}$")
    return [
        f"Of the quantized layers, {worst['name']} adds the most error. To keep it in float, "
        f"quantize with --exclude {pattern}"
    ]
