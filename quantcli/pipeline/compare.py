"""Judge one model against another, whoever made them."""

from dataclasses import replace
from pathlib import Path

from quantcli.arrays import Batch
from quantcli.config import Config
from quantcli.data.stream import Data, open_batches
from quantcli.data.user_code import function_file
from quantcli.errors import InputError
from quantcli.evaluation.check import Checker, checking_runtime
from quantcli.evaluation.layer_errors import layer_errors
from quantcli.evaluation.measure import EvalSet, Peeked, criteria_of, open_labels
from quantcli.files import PathLike, check_outputs
from quantcli.graph.load import Source, load_model
from quantcli.graph.signature import input_ports, output_ports
from quantcli.pipeline.libraries import with_custom_ops
from quantcli.pipeline.shapes import with_shapes_of
from quantcli.progress import Progress, silent
from quantcli.report.common import data_info, model_info, new_report
from quantcli.report.measured import add_measured, add_runtime
from quantcli.report.text import exclude_flag
from quantcli.report.write import report_paths, write_reports
from quantcli.report_types import LayerError, LayerInfo, Report, Size, is_float_layer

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
    paths = report_paths(config, None, "compare")
    target_runtime = checking_runtime(config, config.provider)
    first, second = load_model(reference), load_model(other)
    require_same_inputs(first, second)
    _require_same_outputs(first, second)
    first = with_shapes_of(first, second)
    data = (config.eval_data or config.data) if data is None else data
    stream = open_batches(data, first.model, config, first.path)
    check_outputs(paths, [*first.files, *second.files, *stream.files, *measuring_inputs(config)])

    peeked, runtime = Peeked(stream), target_runtime.reference(first.path)
    outputs = list(map(runtime.open(first.model).run, peeked.first))
    criteria = criteria_of(first, peeked.first, outputs, config)
    eval_set = EvalSet(
        peeked.with_origins(),
        stream.total,
        open_labels(config),
        stream.random,
        stream.guessed,
        first=peeked.first,
    )
    checker = Checker(first, None, criteria, target_runtime, config, progress)
    checked = checker.measure(second, eval_set, second.path)
    evaluation, size = checked.evaluation, Size(reference_bytes=first.bytes, bytes=second.bytes)

    report = new_report("compare", config)
    report["model"], report["other"] = model_info(first), model_info(second)
    report["data"] = data_info(stream, 0, evaluation.batches, "data")
    report["warnings"] += [*stream.warnings, *evaluation.warnings, *checked.warnings]
    add_measured(report, replace(evaluation.measured, size=size), config)
    add_runtime(report, checked)
    report["layers"] = checked.layers

    kept, runtime = evaluation.kept, target_runtime.simulator(second.path)
    small = progress([_shortened(batch, first) for batch in kept], "Tracing error", len(kept))
    try:
        report["layer_errors"] = layer_errors(first, second, small, runtime)
    except InputError as error:
        report["warnings"].append(f"Error could not be traced to layers. {error}")
    report["advice"] += _advice(report.get("layer_errors", []), report["layers"])
    write_reports(report, paths, evaluation.shown)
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


def _shortened(batch: Batch, source: Source) -> Batch:
    """The first samples of a batch, if every input has the same free batch axis."""
    ports = input_ports(source.model)
    free = all(p.shape and not p.sequence and not isinstance(p.shape[0], int) for p in ports)
    if not free or len({len(array) for array in batch.values()}) != 1:
        return batch
    return {name: array[:_SAMPLES_INSIDE] for name, array in batch.items()}


def _advice(errors: list[LayerError], layers: list[LayerInfo]) -> list[str]:
    quantized = {layer["name"] for layer in layers if not is_float_layer(layer)}
    worst = next((row for row in errors if row["name"] in quantized), None)
    if worst is None:
        return []
    return [
        f"Of the quantized layers, {worst['name']} adds the most error to its own result, which "
        f"the outputs may or may not feel. To try it in float, quantize with "
        f"{exclude_flag(worst['name'])}"
    ]


def measuring_inputs(config: Config) -> list[Path]:
    """Files that a run reads, and so must not write."""
    metric = [function_file(config.metric)] if config.metric else []
    return metric + ([Path(config.labels)] if config.labels else [])
