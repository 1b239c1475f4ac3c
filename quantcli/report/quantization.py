"""The parts of the report that only `quantize` has."""

from collections.abc import Iterator, Mapping

from quantcli.config import Config
from quantcli.config.quantization import QuantizationSettings
from quantcli.evaluation.check import Check
from quantcli.evaluation.layers import describe_layers
from quantcli.planning.audit import kernel_warnings
from quantcli.planning.choices import unmatched_patterns
from quantcli.report import advice, frontier, gain
from quantcli.report.describe import describe_layer, describe_scaled_tensors, unseen_warnings
from quantcli.report.measured import add_measured, add_runtime
from quantcli.report_types import LayerInfo, Report, is_float_layer
from quantcli.search.search import Outcome


def add_plan(
    report: Report, outcome: Outcome, checked: Check, config: QuantizationSettings
) -> None:
    recipe = outcome.recipe
    planner = recipe.planner
    report["steps"] = outcome.steps
    if outcome.frontier:
        report["frontier"] = outcome.frontier
    report["tensors"] = describe_scaled_tensors(planner.statistics, recipe.plan.scales)
    for name in recipe.origins.keys() & report["tensors"].keys():
        report["tensors"][name]["rescaled_from"] = recipe.source_of(name)
    running = {layer["name"]: layer for layer in checked.layers if "kernel" in layer}
    report["layers"] = list(_layers(outcome, running))

    report["warnings"] += unmatched_patterns(planner.layers, config)
    if planner.target.in_onnx_runtime and config.float_type == "fp32":
        kernels = {name: layer["kernel"] for name, layer in running.items()}
        report["warnings"] += kernel_warnings(recipe.plan, planner.layers, kernels)
    report["warnings"] += planner.target.objections(planner.model)
    if config.effective_mode == "static":
        report["warnings"] += unseen_warnings(planner.layers, planner.statistics)


def add_check(report: Report, outcome: Outcome, checked: Check, config: Config) -> None:
    """Call it once the report has every graph's layers and frontier."""
    add_measured(report, checked.evaluation.measured, config)
    add_runtime(report, checked)
    frontier.scale_to_measured(report, sizes_too=config.float_type == "fp32")
    report["warnings"] += [
        *checked.evaluation.warnings,
        *checked.warnings,
        *gain.warnings(report),
        *_search_warnings(outcome, config),
    ]
    report["advice"] = [*advice.advice(report, outcome, config), *report["advice"]]


def _layers(outcome: Outcome, running: Mapping[str, LayerInfo]) -> Iterator[LayerInfo]:
    planner = outcome.recipe.planner
    for layer in planner.layers:
        info = describe_layer(layer, outcome.recipe.plan)
        if layer.name in running:
            info["kernel"] = running[layer.name]["kernel"]
            info["integer_kernel"] = running[layer.name]["integer_kernel"]
        if layer.key in outcome.sensitivity:
            info["sensitivity"] = outcome.sensitivity[layer.key]
        if layer.key in outcome.shares:
            info["error_share"] = outcome.shares[layer.key]
        yield info
    planned = {layer.name for layer in planner.layers}
    for info in describe_layers(planner.model, None):
        if info["name"] not in planned and not is_float_layer(info):
            yield {**info, "reason": "already quantized in the source model"}


def _search_warnings(outcome: Outcome, config: QuantizationSettings) -> Iterator[str]:
    if outcome.out_of_time:
        if outcome.steps:
            effect = "stopped the search. This is the best model that it had found"
        else:
            effect = "left no time to search, as with --effort fast"
        yield f"--time-limit {effect}. Less data, with --limit, leaves more time to search."
    if config.float_type == "fp16" and not outcome.recipe.planner.statistics:
        yield "With no data, a tensor that overflows float16 cannot be found. Give --data."
    if config.calibration and outcome.lacked_samples:
        yield (
            "Saved statistics hold no samples, so mixed precision and the rounding steps were "
            "skipped. Give --data too for the most accurate model."
        )
