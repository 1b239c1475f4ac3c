"""The parts of the report that only `quantize` has."""

from quantcli.config import Config
from quantcli.config.quantization import QuantizationSettings
from quantcli.evaluation.check import Check
from quantcli.evaluation.layers import describe_layers
from quantcli.planning.audit import kernel_warnings
from quantcli.planning.choices import unmatched_patterns
from quantcli.report import advice
from quantcli.report.describe import describe_layer, describe_scaled_tensors, unseen_warnings
from quantcli.report.measured import add_measured, add_runtime
from quantcli.report_types import Report, is_float_layer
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
        report["tensors"][name]["rescaled_from"] = recipe.origins[name]
    running = {layer["name"]: layer for layer in checked.layers if "kernel" in layer}
    report["layers"] = []
    for layer in planner.layers:
        info = describe_layer(layer, recipe.plan)
        if found := running.get(layer.name):
            info["kernel"], info["integer_kernel"] = found["kernel"], found["integer_kernel"]
        if layer.key in outcome.sensitivity:
            info["sensitivity"] = outcome.sensitivity[layer.key]
        if layer.key in outcome.shares:
            info["error_share"] = outcome.shares[layer.key]
        report["layers"].append(info)
    planned = {layer.name for layer in planner.layers}
    report["layers"] += [
        {**layer, "reason": "already quantized in the source model"}
        for layer in describe_layers(planner.model, None)
        if layer["name"] not in planned and not is_float_layer(layer)
    ]
    report["warnings"] += unmatched_patterns(planner.layers, config)
    if planner.target.in_onnx_runtime and config.float_type == "fp32":
        kernels = {name: layer["kernel"] for name, layer in running.items()}
        report["warnings"] += kernel_warnings(recipe.plan, planner.layers, kernels)
    report["warnings"] += planner.target.objections(planner.model)
    if config.effective_mode == "static":
        report["warnings"] += unseen_warnings(planner.layers, planner.statistics)


def add_check(report: Report, outcome: Outcome, checked: Check, config: Config) -> None:
    add_measured(report, checked.evaluation.measured, config)
    add_runtime(report, checked)
    # Only the weights differ from point to point, so the written model's size corrects them all.
    if chosen := next((point for point in outcome.frontier if point["chosen"]), None):
        excess = chosen["bytes"] - report["size"]["bytes"]
        for point in outcome.frontier if config.float_type == "fp32" else ():
            point["bytes"] -= excess
    report["warnings"] += [
        *checked.evaluation.warnings,
        *checked.warnings,
        *advice.warnings(report, outcome, config),
    ]
    report["advice"] = [*advice.advice(report, outcome, config), *report["advice"]]
