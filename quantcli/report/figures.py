"""The figures under the opening lines: each a label, a value, and what the value rests on."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from quantcli.config.targets import TARGETS
from quantcli.report import gain, text
from quantcli.report_types import (
    DataInfo,
    LayerInfo,
    Quality,
    Report,
    RuntimeInfo,
    Speed,
    TaskInfo,
    TensorInfo,
    is_float_layer,
)

_EVALUATED_ON = {
    "eval-data": "of --eval-data for the verdict",
    "set-aside": "set aside for the verdict",
    "calibration": "reused for the verdict (too few to set any aside)",
    "data": "for the verdict",
}
_NOTABLE_CLEANUP = 1.1  # a speedup
_NOTABLE_FLOATS = 0.1  # a share of the size
_LONGEST_NAME = 60
_PARTICULARS = re.compile(r" \(.*\)| of '.*'")  # in a reason, what differs from layer to layer


class Figure(NamedTuple):
    label: str
    value: str
    facts: list[str]

    @property
    def detail(self) -> str:
        return "; ".join(self.facts)


def figures(report: Report) -> Iterator[Figure]:
    if "task" in report:
        yield _task(report["task"])
    yield from _contents(report)
    if "size" in report:
        yield _size(report)
    yield from _speeds(report)
    if "quality" in report:
        yield from _quality(report["quality"])
    if report.get("layers"):
        yield _layers(report["layers"])
        yield from _left_in_float(report)
    elif report.get("tensors"):
        yield _tensors(list(report["tensors"].values()))
    if "runtime" in report:
        yield _runtime(report["runtime"], report["settings"].get("target"))
    if "data" in report:
        left_out = report["task"].get("left_out", {}) if "task" in report else {}
        yield from _data(report["data"], left_out)


def _task(task: TaskInfo) -> Figure:
    facts = [f"because {task['basis']}"]
    if "decided_by" in task and task["score"] is not None:  # the headline has another part's
        facts.append(f"{text.score(task['score'])} {task['measure']}")
    facts += [f"{name}: {text.number(value)}" for name, value in task["details"].items()]
    return Figure("Task", task["name"], facts)


def _contents(report: Report) -> Iterator[Figure]:
    if structure := report.get("structure"):
        parameters = text.counted(structure["parameters"], "parameter")
        yield Figure("Size", text.size(report["model"]["bytes"]), [parameters])
        opsets = [f"{name or 'ai.onnx'} {version}" for name, version in structure["opsets"].items()]
        facts = [f"opset {', '.join(opsets)}"]
        if structure["producer"]:
            facts.append(f"made by {structure['producer']}")
        yield Figure("Graph", text.counted(sum(structure["operators"].values()), "node"), facts)
    if statistics := report.get("statistics"):
        origin = f"{text.size(statistics['bytes'])}, for the model {statistics['fingerprint'][:12]}"
        yield Figure("Statistics", text.counted(statistics["batches"], "batch"), [origin])


def _size(report: Report) -> Figure:
    size = report["size"]
    change = _change(gain.size_ratio(report), "smaller", "larger")
    detail = f"{text.size(size['reference_bytes'])} to {text.size(size['bytes'])}"
    return Figure("Size", change, [detail])


def _speeds(report: Report) -> Iterator[Figure]:
    on_random_inputs = "quality" not in report
    if "prompt_speed" in report:
        yield _speed("Prompt", report["prompt_speed"], on_random_inputs=on_random_inputs)
    if "speed" in report:
        label = "Step" if "prompt_speed" in report else "Speed"
        yield _speed(label, report["speed"], on_random_inputs=on_random_inputs)


def _speed(label: str, speed: Speed, *, on_random_inputs: bool) -> Figure:
    change = _change(speed["speedup"], "faster", "slower")
    detail = f"{text.milliseconds(speed['reference_ms'])} to {text.milliseconds(speed['ms'])}"
    detail += f", median of {text.counted(speed['runs'], 'run')}"
    if on_random_inputs:
        detail += " on random inputs"
    if speed.get("estimated"):
        detail += "; the float time is estimated from its blocks"
    if "low" in speed:
        bounds = [speed["low"], speed["high"]]
        if speed["low"] < 1 < speed["high"]:
            change = "no clear change"
        elif speed["speedup"] < 1:  # in the terms of "1.25x slower"
            bounds = [1 / speed["high"], 1 / speed["low"]]
        detail += f" ({' to '.join(map(text.ratio, bounds))})"
    facts = [detail]
    cleanup = speed.get("cleanup", 1)
    if cleanup >= _NOTABLE_CLEANUP:
        facts.append(f"cleaning the graph gives {text.ratio(cleanup)} without quantizing")
    return Figure(label, change, facts)


def _change(ratio: float, better: str, worse: str) -> str:
    factor = text.ratio(max(ratio, 1 / ratio))
    if factor == text.ratio(1):
        return "unchanged"
    return f"{factor} {better if ratio > 1 else worse}"


def _quality(quality: Quality) -> Iterator[Figure]:
    if outputs := quality["outputs"]:
        # The output that gave the overall figure: a cache or a class number may score lower.
        name = min(outputs, key=lambda name: outputs[name]["sqnr"] != quality["sqnr"])
        where = text.shorten(name, _LONGEST_NAME)
        if len(outputs) > 1:
            where = f"worst output {where}"
        elif not name.startswith("output"):
            where = f"output {where}"
        detail = f"{where}, cosine {text.number(outputs[name]['cosine'], '.5f')}"
        yield Figure("SQNR", text.decibels(quality["sqnr"]), [detail])
    if "accuracy" in quality and "reference_accuracy" in quality:
        new = quality["accuracy"]
        old = quality["reference_accuracy"]
        facts = [f"top-1, from {text.percent(old['top1'])}"]
        if new["top5"] is not None:
            facts.append(f"top-5 {text.percent(new['top5'])}, from {text.percent(old['top5'])}")
        yield Figure("Accuracy", text.percent(new["top1"]), facts)
    if language := quality.get("language_model"):
        divergence = text.number(language["kl_divergence"], ".3g")
        facts = [
            f"from {text.number(language['reference_perplexity'], '.2f')}",
            f"KL divergence {divergence} over {text.counted(language['tokens'], 'token')}",
        ]
        yield Figure("Perplexity", text.number(language["perplexity"], ".2f"), facts)
    if "metric" in quality:
        yield Figure("Metric", text.number(quality["metric"], ".5g"), ["your --metric"])


def _layers(layers: Sequence[LayerInfo]) -> Figure:
    counts = Counter(layer["precision"] for layer in layers)
    quantized = sum(not is_float_layer(layer) for layer in layers)
    facts = [", ".join(f"{count} {precision}" for precision, count in counts.most_common())]
    if quantized and any("integer_kernel" in layer for layer in layers):
        integer = sum(layer.get("integer_kernel", False) for layer in layers)
        facts.append(f"{integer} on integer kernels")
    return Figure("Quantized", f"{quantized} of {text.counted(len(layers), 'layer')}", facts)


def _left_in_float(report: Report) -> Iterator[Figure]:
    """The large weights by name, and the reason that covers most of what is left."""
    size = report.get("size")
    if not size or gain.only_converted(report):
        return
    weights = size.get("float_weights", [])
    total = max(size.get("float_bytes", 0), sum(weight["bytes"] for weight in weights))
    if not weights and total <= _NOTABLE_FLOATS * size["bytes"]:
        return
    named = [
        f"{text.shorten(weight['name'], _LONGEST_NAME)} ({text.size(weight['bytes'])})"
        for weight in weights
    ]
    facts = [text.first_few(named)] if named else []
    # A layer that only stores its weight in 16 bits is part of the total when such are named.
    names_halves = any(weight["dtype"] == "float16" for weight in weights)
    layers = [
        layer
        for layer in report["layers"]
        if is_float_layer(layer) or (names_halves and layer["precision"] == "fp16")
    ]
    facts.append(_main_reason_for_float(layers, total))
    yield Figure("In float", text.size(total), facts)


def _main_reason_for_float(layers: Sequence[LayerInfo], total: int) -> str:
    by_weight = {(x.get("graph"), x["weight"]): x for x in layers}
    sizes = Counter[str]()
    for layer in by_weight.values():
        width = 2 if layer["precision"].endswith("16") else 4
        reason = _PARTICULARS.sub("", layer["reason"])
        sizes[f'for the reason "{reason}"'] += width * layer["parameters"]
    sizes["outside the layers that can be quantized"] = total - sizes.total()
    return f"mostly {sizes.most_common(1)[0][0]}"


def _tensors(tensors: Sequence[TensorInfo]) -> Figure:
    odd = sum(tensor["non_finite"] > 0 for tensor in tensors)
    detail = f"{odd:,} with NaN or infinite values" if odd else "all finite"
    return Figure("Tensors", f"{len(tensors):,}", [detail])


def _runtime(runtime: RuntimeInfo, target: str | None) -> Figure:
    version = f"version {runtime['version']}"
    if runtime["name"] == "qnn":
        facts = [f"{version} gave these figures on its emulator, which has no speed to show"]
    elif runtime["name"] == "onnxruntime" and target and not TARGETS[target].in_onnx_runtime:
        facts = [f"{version} simulated the model, which has not been run or timed in {target}"]
    else:
        facts = [f"{version} gave these figures"]
    if "engine" in runtime:
        facts.append(f"{runtime['engine']} built an engine")
    if "needs" in runtime:
        facts.append(f"the model needs {runtime['needs']} or later")
    return Figure("Runtime", runtime["name"], facts)


def _data(data: DataInfo, left_out: dict[str, int]) -> Iterator[Figure]:
    calibration = data["calibration_batches"]
    evaluation = data["evaluation_batches"]
    use = _EVALUATED_ON.get(data["evaluation_source"], "measured")
    if calibration and evaluation:
        facts = ["calibrated", f"{evaluation} {use}"]
    elif calibration:
        facts = ["calibrated"]
    elif evaluation:
        facts = [use]
    else:
        return
    if data["skipped"]:
        facts.append(f"{text.counted(len(data['skipped']), 'bad sample')} skipped")
    for reason, count in left_out.items():
        facts.append(f"not counted: {count:,} of the samples {reason}")
    if data["random"]:
        facts += _chosen_shapes(data["shapes"])
    noun = "random batch" if data["random"] else "batch"
    yield Figure("Data", text.counted(calibration or evaluation, noun), facts)


def _chosen_shapes(shapes: Mapping[str, Mapping[str, int]]) -> list[str]:
    """Times depend on sizes that the user may not have given. One input stands for its like."""
    first_with_shape: dict[str, str] = {}
    for name, seen in shapes.items():
        if len(seen) == 1:
            first_with_shape.setdefault(next(iter(seen)), name)
    return [f"{name} is {shape}" for shape, name in first_with_shape.items()]
