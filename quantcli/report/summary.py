"""The few lines that every view opens with."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from quantcli.config.targets import TARGETS
from quantcli.report import text
from quantcli.report_types import (
    DataInfo,
    Gate,
    LayerInfo,
    Quality,
    Report,
    RuntimeInfo,
    Speed,
    is_float_layer,
)

_RANDOM_RANGES = (
    "RANDOM DATA: the ranges and errors here come from random inputs and say nothing about "
    "accuracy on real ones. Use this to judge size and speed only."
)
_RANDOM_ERRORS = "RANDOM DATA: the error was measured on random inputs. Real ones may differ."
_EVALUATED_ON = {
    "eval-data": "of --eval-data for the verdict",
    "set-aside": "set aside for the verdict",
    "calibration": "reused for the verdict (too few to set any aside)",
    "data": "for the verdict",
}
_NOTABLE_CLEANUP, _NOTABLE_FLOATS = 1.1, 0.1  # a speedup, and a share of the size
_GATE_UNITS = {
    "min-score": "%",
    "min-sqnr": " dB",
    "min-agreement": "%",
    "min-speedup": "x",
    "max-size": " MB",
}


class Figure(NamedTuple):
    label: str
    value: str
    detail: str


def answer(report: Report) -> str | None:
    """The first line, of a run that judged a model."""
    if "task" not in report:
        return None
    task, found = report["task"], []
    if task["score"] is not None:
        samples = text.counted(task["samples"] or 0, "sample")
        interval = f"{text.score(task['low'])} to {text.score(task['high'])} on {samples}"
        found.append(f"{text.score(task['score'])} {task['measure']} ({interval})")
    return f"{report['verdict'].capitalize()}: {'; '.join([*found, *task['caveats']])}"


def float_summary(report: Report) -> str:
    """How much is still stored in float, and the reason that covers most of it."""
    left = report["size"].get("float_bytes", 0)
    reasons = Counter[str]()
    for layer in {x["weight"]: x for x in report["layers"] if is_float_layer(x)}.values():
        reasons[re.sub(r" \(.*\)| of '.*'", "", layer["reason"])] += 4 * layer["parameters"]
    reasons["in constants that are no layer's weight"] = left - reasons.total()
    return f"{text.size(left)} stays in float ({reasons.most_common(1)[0][0]})"


def headline(report: Report) -> str:
    output, gates = report.get("output"), report.get("gates", [])
    if not report["passed"]:
        missed = ", ".join(f"--{gate['name']}" for gate in gates if not gate["passed"])
        if report["command"] != "quantize":
            return f"Missed {missed}"
        return f"Missed {missed}; " + (f"kept {output} anyway" if output else "no model written")
    if output:
        return f"Wrote {output}"
    if gates:
        return "Passed every gate"
    if "benchmarks" in report:
        return f"Timed {text.counted(len(_timed(report)), 'model')}"
    return f"{'Compared' if 'other' in report else 'Contents of'} {subject(report)}"


def subject(report: Report) -> str:
    """The file or files that the report is about."""
    if "other" in report:
        return f"{report['other']['path']} with {report['model']['path']}"
    if "benchmarks" in report:
        return ", ".join(_timed(report))
    if "statistics" in report:
        return report["statistics"]["path"]
    return report["model"]["path"] if "model" in report else report.get("output") or ""


def random_notice(report: Report) -> str | None:
    """Random inputs are as good as any for timing, and for nothing else."""
    if "data" not in report or not report["data"]["random"]:
        return None
    if report["data"]["calibration_batches"]:
        return _RANDOM_RANGES
    return _RANDOM_ERRORS if "quality" in report else None


def describe_gate(gate: Gate) -> str:
    if gate["name"] == "strict":
        return f"--strict: {gate['detail']}"
    unit, detail = _GATE_UNITS.get(gate["name"], ""), gate.get("detail")
    # Show enough digits that a near miss does not read as a tie.
    digits = next((n for n in range(4, 17) if _differ(gate["value"], gate["limit"], n)), 4)
    value = text.number(gate["value"], f".{digits}g", unit)
    if gate["name"] == "min-score" and round(gate["limit"], 2) == gate["limit"]:
        value = text.score(gate["value"])  # as the verdict's line rounds it
    return f"--{gate['name']} {gate['limit']:.10g}: measured {value}" + (
        f"; {detail}" if detail else ""
    )


def figures(report: Report) -> list[Figure]:
    found = [*_contents(report), *_size_and_speed(report)]
    if task := report.get("task"):
        details = [f"{name}: {value:.4g}" for name, value in task["details"].items()]
        found.insert(
            0, Figure("Task", task["name"], "; ".join([f"because {task['basis']}", *details]))
        )
    if "quality" in report:
        found += _quality(report["quality"])
    if report.get("layers"):
        found.append(_layers(report["layers"]))
    elif report.get("tensors"):
        tensors = report["tensors"].values()
        odd = sum(bool(tensor["non_finite"]) for tensor in tensors)
        detail = f"{odd:,} with NaN or infinite values" if odd else "all finite"
        found.append(Figure("Tensors", f"{len(tensors):,}", detail))
    if "runtime" in report:
        found.append(_runtime(report["runtime"], report["settings"].get("target")))
    if "data" in report:
        found += _data(report["data"])
    return found


def _timed(report: Report) -> list[str]:
    timings = report["benchmarks"]
    return [x["model"]["path"] for x in timings if x.get("phase") == timings[0].get("phase")]


def _differ(value: float | None, limit: float, digits: int) -> bool:
    return value is None or float(f"{value:.{digits}g}") != limit


def _contents(report: Report) -> Iterator[Figure]:
    if structure := report.get("structure"):
        parameters = text.counted(structure["parameters"], "parameter")
        yield Figure("Size", text.size(report["model"]["bytes"]), parameters)
        opsets = [f"{name or 'ai.onnx'} {version}" for name, version in structure["opsets"].items()]
        made_by = f"; made by {structure['producer']}" if structure["producer"] else ""
        nodes = text.counted(sum(structure["operators"].values()), "node")
        yield Figure("Graph", nodes, f"opset {', '.join(opsets)}{made_by}")
    if statistics := report.get("statistics"):
        origin = f"{text.size(statistics['bytes'])}, for the model {statistics['fingerprint'][:12]}"
        yield Figure("Statistics", text.counted(statistics["batches"], "batch"), origin)


def _size_and_speed(report: Report) -> Iterator[Figure]:
    if size := report.get("size"):
        before, after = size["reference_bytes"], size["bytes"]
        change = _change(max(before, 1) / max(after, 1), "smaller", "larger")
        detail = f"{text.size(before)} to {text.size(after)}"
        if size.get("float_bytes", 0) > _NOTABLE_FLOATS * after:
            detail += f"; {float_summary(report)}"
        yield Figure("Size", change, detail)
    if "prompt_speed" in report:
        yield _speed("Prompt", report["prompt_speed"], report)
    if "speed" in report:
        yield _speed("Step" if "prompt_speed" in report else "Speed", report["speed"], report)


def _speed(label: str, speed: Speed, report: Report) -> Figure:
    change = _change(speed["speedup"], "faster", "slower")
    times = f"{text.milliseconds(speed['reference_ms'])} to {text.milliseconds(speed['ms'])}"
    if speed.get("low", 1) < 1 < speed.get("high", 1):
        change = "no clear change"
    filler = "" if "quality" in report else " on random inputs"
    runs = text.counted(speed["runs"], "run")
    interval = f" ({speed['low']:.2f}x to {speed['high']:.2f}x)" if "low" in speed else ""
    detail = f"{times}, median of {runs}{filler}{interval}"
    if (cleanup := speed.get("cleanup", 1)) >= _NOTABLE_CLEANUP:
        detail += f"; {cleanup:.2f}x comes from cleaning the graph, not from quantizing"
    return Figure(label, change, detail)


def _change(ratio: float, better: str, worse: str) -> str:
    factor = f"{max(ratio, 1 / ratio):.2f}"
    return "unchanged" if factor == "1.00" else f"{factor}x {better if ratio > 1 else worse}"


def _quality(quality: Quality) -> Iterator[Figure]:
    if outputs := quality["outputs"]:
        # The output that gave the overall figure: a cache or a class number may score lower.
        name, worst = min(outputs.items(), key=lambda item: item[1]["sqnr"] != quality["sqnr"])
        where = f"{'worst output' if len(outputs) > 1 else 'output'} {text.shorten(name, 60)}"
        cosine = text.number(worst["cosine"], ".5f")
        yield Figure("SQNR", text.decibels(quality["sqnr"]), f"{where}, cosine {cosine}")
    if "accuracy" in quality and "reference_accuracy" in quality:
        new, old = quality["accuracy"], quality["reference_accuracy"]
        detail = f"top-1, from {text.percent(old['top1'])}"
        if new["top5"] is not None:
            detail += f"; top-5 {text.percent(new['top5'])}, from {text.percent(old['top5'])}"
        yield Figure("Accuracy", text.percent(new["top1"]), detail)
    if language := quality.get("language_model"):
        yield Figure(
            "Perplexity",
            text.number(language["perplexity"], ".2f"),
            f"from {text.number(language['reference_perplexity'], '.2f')}; KL divergence "
            f"{text.number(language['kl_divergence'], '.3g')} over "
            f"{text.counted(language['tokens'], 'token')}",
        )
    if "metric" in quality:
        yield Figure("Metric", text.number(quality["metric"], ".5g"), "your --metric")


def _layers(layers: list[LayerInfo]) -> Figure:
    counts = Counter(layer["precision"] for layer in layers)
    quantized = len(layers) - sum(map(is_float_layer, layers))
    detail = ", ".join(f"{count} {precision}" for precision, count in counts.most_common())
    if quantized and any("integer_kernel" in layer for layer in layers):
        integer = sum(layer.get("integer_kernel", False) for layer in layers)
        detail += f"; {integer} on integer kernels"
    return Figure("Quantized", f"{quantized} of {text.counted(len(layers), 'layer')}", detail)


def _runtime(runtime: RuntimeInfo, target: str | None) -> Figure:
    version = f"version {runtime['version']}"
    facts = [f"{version} gave these figures"]
    if runtime["name"] == "qnn":
        facts = [f"{version} gave these figures on its emulator, which has no speed to show"]
    elif runtime["name"] == "onnxruntime" and target and not TARGETS[target].in_onnx_runtime:
        facts = [f"{version} simulated the model, which has not been run or timed in {target}"]
    if "engine" in runtime:
        facts.append(f"{runtime['engine']} built an engine")
    if "needs" in runtime:
        facts.append(f"the model needs {runtime['needs']} or later")
    return Figure("Runtime", runtime["name"], "; ".join(facts))


def _data(data: DataInfo) -> Iterator[Figure]:
    noun = "random batch" if data["random"] else "batch"
    calibration, evaluation = data["calibration_batches"], data["evaluation_batches"]
    use = _EVALUATED_ON.get(data["evaluation_source"], "measured")
    if calibration:
        value, detail = calibration, "calibrated" + (f"; {evaluation} {use}" if evaluation else "")
    elif evaluation:
        value, detail = evaluation, use
    else:
        return
    if data["skipped"]:
        detail += f"; {text.counted(len(data['skipped']), 'bad sample')} skipped"
    yield Figure("Data", text.counted(value, noun), detail)
