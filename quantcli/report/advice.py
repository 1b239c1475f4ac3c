"""What a finished `quantize` warns of, and what it suggests trying next."""

from collections.abc import Iterator

from quantcli.config.parts import QuantizationSettings
from quantcli.numerics.formats import FORMATS, INT8, Q8_0
from quantcli.record import Report, Speed, falls_back_to_float, is_float_layer
from quantcli.report.summary import float_summary
from quantcli.report.text import exclude_flag
from quantcli.search.search import Outcome

_WORTH_EXCLUDING = 0.2  # of the error
_SLOWER, _FASTER = 0.97, 1.03  # nearer to 1 than this, a short timing cannot tell
_MUCH_SMALLER = 1.5


def warnings(report: Report, outcome: Outcome, config: QuantizationSettings) -> Iterator[str]:
    layers, measured = report["layers"], outcome.recipe.planner.target.measured
    if all(is_float_layer(layer) for layer in layers):
        why = "The report gives each layer's reason." if layers else "It has no float weights."
        yield f"Nothing in the model was quantized. {why}"
    speed = report.get("speed")
    if speed and speed["speedup"] < _FASTER and measured:
        slower = speed["speedup"] < _SLOWER
        change = f"{1 / speed['speedup']:.2f}x slower" if slower else "no faster"
        yield f"The model measured {change} than float here: {_why_no_gain(report, speed)}."
    unfused = [x["name"] for x in layers if falls_back_to_float(x)]
    if unfused and measured:
        yield f"ONNX Runtime runs {len(unfused)} int8 layer(s) in float. The first is {unfused[0]}."
    if not measured:
        yield f"Error and speed were measured in ONNX Runtime on the CPU, not on {config.target}."
    if config.calibration and outcome.lacked_samples:
        yield (
            "Saved statistics hold no samples, so the accuracy guard and the rounding steps were "
            "skipped. Give --data too for the most accurate model."
        )
    size = report["size"]
    shrank = size["bytes"] * _MUCH_SMALLER <= size["reference_bytes"]
    if not shrank and size.get("float_bytes", 0) and not all(map(is_float_layer, layers)):
        yield f"The model is not much smaller: {float_summary(report)}."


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
    too_costly = missed & {"max-size", "min-speedup"}
    if quality is None:
        yield "Error was not measured. Give --data or --eval-data to see it."
    elif missed - too_costly and outcome.out_of_reach:
        yield (
            "The gate is out of reach while any layer stays quantized, so --exclude will not help. "
            "Lower it."
        )
    elif missed == {"strict"} and report["verdict"] == "unverified":
        yield "Give more real samples, with --eval-data."
    elif missed - too_costly or (report["verdict"] in ("degraded", "broken") and not too_costly):
        yield from _for_accuracy(report, outcome, config)
    if too_costly and any(layer["precision"] != INT8.name for layer in report["layers"]):
        yield "Accuracy gates and --exclude cost size and speed. Loosen them, or the missed gate."
    if speed and speed["speedup"] < _SLOWER and outcome.recipe.planner.target.measured:
        if FORMATS[config.precision] is Q8_0:
            yield "Without a key/value cache, q8_0 computes in float. --weights int8 is faster."
        elif config.effective_mode == "weights":
            yield "Weights alone save time only on short inputs. For speed, try --mode static."
        elif config.placement == "all":
            yield "For speed, drop --placement all: some integer kernels cost more than they save."


def _for_accuracy(report: Report, outcome: Outcome, config: QuantizationSettings) -> Iterator[str]:
    noise = {
        x["name"]: 10 ** (-x["sensitivity"] / 10) for x in report["layers"] if "sensitivity" in x
    }
    worst = max(noise, key=noise.__getitem__, default=None)
    if worst is not None and (share := noise[worst] / sum(noise.values())) >= _WORTH_EXCLUDING:
        yield (
            f"{worst} causes about {share:.0%} of the error. To keep it in float, add "
            f"{exclude_flag(worst)}"
        )
    if config.effort == "fast":
        yield "For less error at the same speed, drop --effort fast."
    elif outcome.lacked_samples:
        yield "For less error, give --data: the steps that learn from samples were skipped."
    elif (
        noise and not report["gates"] and "speed" in report and report["speed"]["speedup"] > _FASTER
    ):
        yield "To trade speed for accuracy, add --strict or --min-score PERCENT."
    if config.effort == "balanced" and noise:
        yield "--effort thorough adds gradient-based rounding, and takes a few times as long."
