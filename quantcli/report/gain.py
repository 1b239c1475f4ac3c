"""What quantizing gained in speed and size, and why, when that is little."""

from quantcli.report import text
from quantcli.report_types import Report, Speed, is_float_layer

# Nearer to 1 than these, a short timing cannot tell.
SLOWER = 0.97
FASTER = 1.03
_MUCH_SMALLER = 1.5
# Storing the weights as float16 nearly halves a model, and loses next to nothing.
_WORTH_IT_FOR_SIZE = 1.8


def is_slower(speed: Speed) -> bool:
    return speed["speedup"] < SLOWER and speed.get("high", 0) <= 1


def size_ratio(report: Report) -> float:
    size = report["size"]
    return max(size["reference_bytes"], 1) / max(size["bytes"], 1)


def only_converted(report: Report) -> bool:
    return _is_float16(report) and all(map(is_float_layer, report["layers"]))


def _changed_nothing(report: Report) -> bool:
    return not _is_float16(report) and all(map(is_float_layer, report["layers"]))


def _is_float16(report: Report) -> bool:
    return report["settings"].get("float_type") == "fp16"


def not_worth_it(report: Report) -> str | None:
    """For the summary, of a model that is no faster and little smaller."""
    if report["command"] != "quantize" or size_ratio(report) >= _WORTH_IT_FOR_SIZE:
        return None
    if _changed_nothing(report):
        return f"Not worth quantizing: nothing was quantized. {_why_nothing(report)}"
    timings = [report.get("speed"), report.get("prompt_speed")]
    if "speed" not in report or any(speed and speed["speedup"] >= FASTER for speed in timings):
        return None
    speed = "slower" if is_slower(report["speed"]) else "no faster"
    size = "little smaller" if size_ratio(report) > 1 else "no smaller"
    return f"Not worth quantizing: it is {speed} and {size}. {_why_no_faster(report)}."


def warnings(report: Report) -> list[str]:
    if _changed_nothing(report):
        return [f"Nothing in the model was quantized. {_why_nothing(report)}"]
    found = []
    speed = report.get("speed")
    if speed and speed["speedup"] < FASTER:
        change = f"{text.ratio(1 / speed['speedup'])} slower" if is_slower(speed) else "no faster"
        found.append(f"The model measured {change} than float here. {_why_no_faster(report)}.")
    if warning := size_warning(report):
        found.append(warning)
    return found


def size_warning(report: Report) -> str | None:
    in_float = report["size"].get("float_bytes", 0)
    if in_float and size_ratio(report) < _MUCH_SMALLER:
        return f"The model is not much smaller: {text.size(in_float)} stays in float."
    return None


def _why_nothing(report: Report) -> str:
    if report["layers"]:
        return "The report gives each layer's reason."
    return "It has no float weights."


def _why_no_faster(report: Report) -> str:
    if _is_float16(report):
        return "A CPU computes float16 in float32"
    layers = report["layers"]
    integer = sum(layer.get("integer_kernel", False) for layer in layers)
    why = f"{integer} of {len(layers)} layers run on integer kernels"
    if shares := report["speed"].get("operators"):
        slowest = ", ".join(f"{op} {share:.0%}" for op, share in shares.items())
        why += f", and the time goes to {slowest}"
    return why
