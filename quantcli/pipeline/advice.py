"""What a finished `quantize` warns of, and what it suggests trying next."""

from collections.abc import Iterator

from quantcli.config import Config
from quantcli.pipeline.build import NEEDS_DATA
from quantcli.pipeline.search.guard import OUT_OF_REACH
from quantcli.record import Report
from quantcli.report.text import exclude_flag

_POOR_SQNR, _GOOD_SQNR = 18.0, 35.0
_WORTH_EXCLUDING = 0.2  # of the error
_SLOWER = 0.97  # nearer to 1 than this, a short timing cannot tell


def warnings(report: Report, config: Config) -> Iterator[str]:
    layers, for_ort = report["layers"], config.target.startswith("ort-")
    if all(layer["precision"].startswith("float") for layer in layers):
        why = "The report gives each layer's reason." if layers else "It has no float weights."
        yield f"Nothing in the model was quantized. {why}"
    speed = report.get("speed")
    if speed and speed["speedup"] < _SLOWER and for_ort:
        yield f"The model measured {1 / speed['speedup']:.2f}x slower than float on this machine."
    unfused = [
        x["name"] for x in layers if x["precision"] == "int8" and x.get("integer_kernel") is False
    ]
    if unfused and for_ort:
        yield f"ONNX Runtime runs {len(unfused)} int8 layer(s) in float. The first is {unfused[0]}."
    if not for_ort:
        yield f"Error and speed were measured in ONNX Runtime on the CPU, not on {config.target}."
    if config.calibration and _lacked_samples(report):
        yield (
            "Saved statistics hold no samples, so the accuracy guard and the rounding steps were "
            "skipped. Give --data too for the most accurate model."
        )
    sqnr = report["quality"]["sqnr"] if "quality" in report else None
    if sqnr is not None and sqnr < _POOR_SQNR and "language_model" not in report["quality"]:
        yield f"The outputs are far from the float model's ({sqnr:.1f} dB). Check it on your task."


def advice(report: Report, config: Config) -> Iterator[str]:
    quality, speed = report.get("quality"), report.get("speed")
    missed = {gate["name"] for gate in report["gates"] if not gate["passed"]}
    too_costly = missed & {"max-size", "min-speedup"}
    if quality is None:
        yield "Error was not measured. Give --data or --eval-data to see it."
    elif missed - too_costly and any(OUT_OF_REACH in step["detail"] for step in report["steps"]):
        yield f"The gate {OUT_OF_REACH}, so --exclude will not help. Lower it."
    elif missed - too_costly or ((quality["sqnr"] or 0) < _GOOD_SQNR and not too_costly):
        yield from _for_accuracy(report, config)
    if too_costly and any(layer["precision"] != "int8" for layer in report["layers"]):
        yield "Accuracy gates and --exclude cost size and speed. Loosen them, or the missed gate."
    if speed and speed["speedup"] < _SLOWER and config.target.startswith("ort-"):
        if config.weights == "q8_0":
            yield "Without a key/value cache, q8_0 computes in float. --weights int8 is faster."
        elif config.effective_mode == "weights":
            yield "Weights alone save time only on short inputs. For speed, try --mode static."
        elif config.placement == "all":
            yield "For speed, drop --placement all: some integer kernels cost more than they save."


def _for_accuracy(report: Report, config: Config) -> Iterator[str]:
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
    elif _lacked_samples(report):
        yield "For less error, give --data: the steps that learn from samples were skipped."
    elif config.min_sqnr is None and noise:
        yield "To trade speed for accuracy, set --min-sqnr DB. The fewest layers are raised."
    if config.effort == "balanced" and noise:
        yield "--effort thorough adds gradient-based rounding, and takes a few times as long."


def _lacked_samples(report: Report) -> bool:
    return any(step["detail"] == NEEDS_DATA for step in report["steps"])
