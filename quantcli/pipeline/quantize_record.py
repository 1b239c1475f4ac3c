"""The parts of the report that only `quantize` has."""

from quantcli.config import Config
from quantcli.data.stream import BatchStream
from quantcli.evaluation.gates import check_gates
from quantcli.evaluation.layers import describe_layers
from quantcli.pipeline import advice
from quantcli.pipeline.build import Build
from quantcli.pipeline.check import Check
from quantcli.pipeline.describe import describe_layer, describe_scaled_tensors, unseen_warnings
from quantcli.pipeline.record import data_info, statistics_data_info
from quantcli.pipeline.search.steps import Outcome
from quantcli.planning.choices import unmatched_patterns
from quantcli.record import DataInfo, EvaluationSource, Report


def describe_data(
    built: Build,
    stream: BatchStream | None,
    evaluation: BatchStream | None,
    evaluated: int,
    origin: EvaluationSource,
) -> DataInfo:
    info = data_info(
        stream or evaluation, built.reserve.calibrating if built.learned else 0, evaluated, origin
    )
    if stream and evaluation:
        info["skipped"] += evaluation.skipped
    if built.saved:
        saved = statistics_data_info(built.saved)
        info["calibration_batches"], info["shapes"] = saved["calibration_batches"], saved["shapes"]
        info["random"] |= saved["random"]
        digests = {digest for _, digest in built.saved.batches}
        if origin == "set-aside" and any(x.digest in digests for x in built.reserve.set_aside):
            info["notes"].append(
                "The verdict's batches also set ranges in the --calibration file. For a verdict "
                "on unseen data, give --eval-data."
            )
    return info


def add_plan(report: Report, outcome: Outcome, checked: Check) -> None:
    recipe = outcome.recipe
    planner = recipe.planner
    report["steps"] = outcome.steps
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
        report["layers"].append(info)
    planned = {layer.name for layer in planner.layers}
    report["layers"] += [
        {**layer, "reason": "already quantized in the source model"}
        for layer in describe_layers(planner.model, None)
        if layer["name"] not in planned and not layer["precision"].startswith("float")
    ]
    report["warnings"] += unmatched_patterns(planner.layers, planner.config)
    report["warnings"] += planner.target.objections(planner.model)
    if planner.config.effective_mode == "static":
        report["warnings"] += unseen_warnings(planner.layers, planner.statistics)


def add_check(report: Report, checked: Check, config: Config) -> None:
    report["size"], report["kernels"] = checked.size, checked.kernels
    if checked.quality:
        report["quality"] = checked.quality
    if checked.speed:
        report["speed"] = checked.speed
    report["gates"] = check_gates(config, checked.quality, checked.speed, checked.size)
    report["passed"] = all(gate["passed"] for gate in report["gates"])
    report["warnings"] += [*checked.warnings, *advice.warnings(report, config)]
    report["advice"] = list(advice.advice(report, config))
