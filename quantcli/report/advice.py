"""What a finished `quantize` warns of, and what it suggests trying next."""

from collections.abc import Iterator

from quantcli.config.quantization import QuantizationSettings
from quantcli.report import text
from quantcli.report.summary import float_summary
from quantcli.report.text import exclude_flag
from quantcli.report_types import FrontierPoint, Report, Speed, is_float_layer
from quantcli.search.goal import with_margin
from quantcli.search.search import Outcome

_COSTS = {"max-size", "min-speedup"}
_WORTH_EXCLUDING = 0.2  # of the error
_SLOWER, _FASTER = 0.97, 1.03  # nearer to 1 than this, a short timing cannot tell
_MUCH_SMALLER, _WORTH_SAYING = 1.5, 1.1


def warnings(report: Report, outcome: Outcome, config: QuantizationSettings) -> Iterator[str]:
    layers = report["layers"]
    if all(is_float_layer(layer) for layer in layers) and config.float_type == "fp32":
        why = "The report gives each layer's reason." if layers else "It has no float weights."
        yield f"Nothing in the model was quantized. {why}"
    speed = report.get("speed")
    if speed and speed["speedup"] < _FASTER:
        change = f"{1 / speed['speedup']:.2f}x slower" if _is_slower(speed) else "no faster"
        why = _why_no_gain(report, speed)
        why = "a CPU computes float16 in float32" if config.float_type == "fp16" else why
        yield f"The model measured {change} than float here: {why}."
    if outcome.out_of_time:
        stopped = "stopped the search. This is the best model that it had found"
        stopped = stopped if outcome.steps else "left no time to search, as with --effort fast"
        yield (f"--time-limit {stopped}. Less data, with --limit, leaves more time to search.")
    if config.float_type == "fp16" and not outcome.recipe.planner.statistics:
        yield "With no data, a tensor that overflows float16 cannot be found. Give --data."
    if config.calibration and outcome.lacked_samples:
        yield (
            "Saved statistics hold no samples, so the accuracy guard and the rounding steps were "
            "skipped. Give --data too for the most accurate model."
        )
    size = report["size"]
    shrank = size["bytes"] * _MUCH_SMALLER <= size["reference_bytes"]
    if not shrank and size.get("float_bytes", 0) and not all(map(is_float_layer, layers)):
        yield f"The model is not much smaller: {float_summary(report)}."


def _is_slower(speed: Speed) -> bool:
    return speed["speedup"] < _SLOWER and speed.get("high", 0) <= 1


def _why_no_gain(report: Report, speed: Speed) -> str:
    layers = report["layers"]
    integer = sum(layer.get("integer_kernel", False) for layer in layers)
    why = f"{integer} of {len(layers)} layers run on integer kernels"
    if shares := speed.get("operators"):
        why += ", and the time goes to " + ", ".join(f"{k} {v:.0%}" for k, v in shares.items())
    return why


def advice(report: Report, outcome: Outcome, config: QuantizationSettings) -> Iterator[str]:
    quality, speed = report.get("quality"), report.get("speed")
    missed = {gate["name"] for gate in report["gates"] if not gate["passed"]}
    too_costly = missed & _COSTS
    if quality is None:
        yield "Error was not measured. Give --data or --eval-data to see it."
    elif missed - too_costly and outcome.out_of_reach:
        limits = [f"--{gate['name']}" for gate in report["gates"] if gate["name"] in _COSTS]
        yield (
            f"The gate is out of reach within {' and '.join(limits)}. Loosen one or the other."
            if limits
            else "The gate is out of reach while any layer stays quantized, so --exclude will not "
            "help. Lower it."
        )
    elif missed == {"strict"} and report["verdict"] == "unverified":
        yield "Give more real samples, with --eval-data."
    elif missed - too_costly or (report["verdict"] in ("degraded", "broken") and not too_costly):
        yield from _for_accuracy(report, outcome, config)
    chosen = next((point for point in outcome.frontier if point["chosen"]), None)
    fastest = outcome.frontier[0] if chosen and chosen["speedup"] else None
    if chosen and fastest and (fastest["speedup"] or 0) > _WORTH_SAYING * (chosen["speedup"] or 0):
        yield (
            f"For more speed, {fastest['flag']} would give {_predicted(fastest)}. This run raised "
            f"{chosen['raised']} layer(s), and expected {_predicted(chosen)}."
        )
    if too_costly and (outcome.recipe.moves or config.exclude or config.include or config.rules):
        yield "Accuracy gates and --exclude cost size and speed. Loosen them, or the missed gate."
    if speed and _is_slower(speed):
        for_speed = outcome.recipe.planner.target.advice_if_slower(config)
        if for_speed:
            yield for_speed


def _for_accuracy(report: Report, outcome: Outcome, config: QuantizationSettings) -> Iterator[str]:
    noise = {x["name"]: x["error_share"] for x in report["layers"] if "error_share" in x}
    worst = max(noise, key=noise.__getitem__, default=None)
    if worst is not None and (share := noise[worst]) >= _WORTH_EXCLUDING:
        yield (
            f"{worst} causes about {share:.0%} of the error. To keep it in float, add "
            f"{exclude_flag(worst)}"
        )
    if config.effort == "fast":
        yield "For less error at the same speed, drop --effort fast."
    elif outcome.lacked_samples:
        yield "For less error, give --data: the steps that learn from samples were skipped."
    elif not report["gates"]:
        better = (p for p in outcome.frontier if with_margin(p["score"]) >= report["task"]["good"])
        point = next((p for p in better if p["raised"] > len(outcome.recipe.moves)), None)
        gains = "speed" in report and report["speed"]["speedup"] > _FASTER
        if point and (gains or point["speedup"] is None):
            yield f"For a good verdict, --strict would give {_predicted(point)}."
    if config.effort == "balanced" and noise:
        yield "--effort thorough adds gradient-based rounding, and takes a few times as long."


def _predicted(point: FrontierPoint) -> str:
    cost = f"{point['speedup']:.2f}x" if point["speedup"] else text.size(point["bytes"])
    return f"about {text.score(point['score'])} at a predicted {cost}"
