"""Gather what was found for each of several graphs into one report."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from quantcli.evaluation.check import Check
from quantcli.evaluation.gates import Measured
from quantcli.evaluation.measure import Evaluation
from quantcli.pipeline.subjects.subject import Subject
from quantcli.report_types import DataInfo, Quality, Report, Size, Speed, Structure, WeightInfo

_WORST_FIRST = ("broken", "degraded", "unverified", "good")
_WEAKEST_FIRST = ("calibration", "set-aside", "data", "eval-data", "none")


def add_graph(report: Report, part: Report, name: str | None) -> None:
    """Graphs reuse tensors' names, so those get the graph's. Layers keep theirs, for --exclude."""
    if name:
        part = _named(part, name)
    if "tensors" in part:
        report.setdefault("tensors", {}).update(part["tensors"])
    if "layers" in part:
        report.setdefault("layers", []).extend(part["layers"])
    if "steps" in part:
        report.setdefault("steps", []).extend(part["steps"])
    if "frontier" in part:
        report.setdefault("frontier", []).extend(part["frontier"])
    if "layer_errors" in part:
        errors = [*report.get("layer_errors", []), *part["layer_errors"]]
        report["layer_errors"] = sorted(errors, key=lambda row: -row["added_noise"])
    if "kernels" in part:
        report["kernels"] = _summed([report.get("kernels", {}), part["kernels"]])
    report["warnings"] += [text for text in part["warnings"] if text not in report["warnings"]]


def _named(part: Report, name: str) -> Report:
    named = part.copy()
    if "tensors" in part:
        named["tensors"] = {f"{name}:{key}": tensor for key, tensor in part["tensors"].items()}
    if "layers" in part:
        named["layers"] = [
            {**layer, "graph": name, "input": layer["input"] and f"{name}:{layer['input']}"}
            for layer in part["layers"]
        ]
    if "steps" in part:
        named["steps"] = [{**x, "detail": f"{name}: {x['detail']}"} for x in part["steps"]]
    if "frontier" in part:
        named["frontier"] = [{**point, "graph": name} for point in part["frontier"]]
    if "layer_errors" in part:
        named["layer_errors"] = [{**row, "graph": name} for row in part["layer_errors"]]
    return named


def gathered_structure(parts: Mapping[str | None, Structure]) -> Structure:
    """`parts` go by their graphs' names. What data they need is the first one's."""
    first = next(iter(parts.values()))
    if None in parts:
        return first
    named = parts.items()
    largest = gathered_weights({name: part["largest"] for name, part in named})
    return Structure(
        producer=first["producer"],
        opsets={domain: n for part in parts.values() for domain, n in part["opsets"].items()},
        metadata=first["metadata"],
        inputs=[{**p, "name": f"{name}:{p['name']}"} for name, s in named for p in s["inputs"]],
        outputs=[{**p, "name": f"{name}:{p['name']}"} for name, s in named for p in s["outputs"]],
        data_needed=first["data_needed"],
        operators=_summed(part["operators"] for part in parts.values()),
        parameters=sum(part["parameters"] for part in parts.values()),
        bytes_by_type=_summed(part["bytes_by_type"] for part in parts.values()),
        bytes_by_operator=_summed(part["bytes_by_operator"] for part in parts.values()),
        largest=largest[: len(first["largest"])],
    )


def gathered_weights(by_graph: Mapping[str | None, Sequence[WeightInfo]]) -> list[WeightInfo]:
    """Largest first, each with its graph's name if that has one."""
    weights: list[WeightInfo] = [
        {**weight, "name": f"{name}:{weight['name']}"} if name else weight
        for name, own in by_graph.items()
        for weight in own
    ]
    return sorted(weights, key=lambda weight: -weight["bytes"])


def gathered_data(subjects: Sequence[Subject], parts: Sequence[DataInfo]) -> DataInfo:
    if len(parts) == 1:
        return parts[0]
    sources = [part["evaluation_source"] for part in parts]
    return DataInfo(
        calibration_batches=sum(part["calibration_batches"] for part in parts),
        evaluation_batches=sum(part["evaluation_batches"] for part in parts),
        evaluation_source=min(sources, key=_WEAKEST_FIRST.index),
        random=any(part["random"] for part in parts),
        skipped=[text for part in parts for text in part["skipped"]],
        shapes={
            f"{name}:{port}": seen
            for name, part in zip(_names(subjects), parts, strict=True)
            for port, seen in part["shapes"].items()
        },
        notes=list(dict.fromkeys(note for part in parts for note in part["notes"])),
    )


def gathered_checks(subjects: Sequence[Subject], checks: Sequence[Check]) -> Check:
    """The verdict is that of the worst subject, and the speed that of one run of each."""
    if len(checks) == 1:
        return checks[0]
    names = _names(subjects)
    measured = {name: check.evaluation.measured for name, check in zip(names, checks, strict=True)}
    worst = min(names, key=lambda name: _rank(measured[name]))
    task = measured[worst].task
    assert task
    task = task.copy()
    task["caveats"] = [
        *task["caveats"],
        f"the graphs were not judged together, but each on its own feeds; this is {worst}'s score",
    ]
    task["parts"] = [
        {**part, "output": f"{name}:{part['output']}"}
        for name in sorted(names, key=lambda name: name != worst)
        if (own := measured[name].task)
        for part in own.get("parts", [])
    ]
    together = replace(
        measured[worst],
        task=task,
        quality=_worst_quality(measured),
        speed=_one_run_of_each([own.speed for own in measured.values()]),
        prompt_speed=None,
        size=_total_size([own.size for own in measured.values() if own.size]),
        unjudged=[f"{name}:{output}" for name in names for output in measured[name].unjudged],
    )
    evaluation = Evaluation(
        together,
        batches=sum(check.evaluation.batches for check in checks),
        shown=checks[names.index(worst)].evaluation.shown,
        warnings=[text for check in checks for text in check.evaluation.warnings],
    )
    runtimes = [check.runtime for check in checks if check.runtime]
    return Check(
        evaluation,
        kernels=_summed(check.kernels for check in checks),
        layers=[layer for check in checks for layer in check.layers],
        warnings=list(dict.fromkeys(text for check in checks for text in check.warnings)),
        runtime=max(runtimes, key=lambda info: info.get("needs", ""), default=None),
    )


def _names(subjects: Sequence[Subject]) -> list[str]:
    return [str(subject.name_of(subject.sources[0])) for subject in subjects]


def _rank(measured: Measured) -> tuple[int, float]:
    """Among equal verdicts, the one with the least room above its task's bar comes first."""
    task = measured.task
    margin = task["score"] - task["good"] if task and task["score"] is not None else -100
    return _WORST_FIRST.index(measured.verdict), margin


def _worst_quality(measured: Mapping[str, Measured]) -> Quality | None:
    parts = {name: own.quality for name, own in measured.items() if own.quality}
    if not parts:
        return None
    sqnrs = [x["sqnr"] for x in parts.values() if x["sqnr"] is not None]
    agreements = [x["agreement"] for x in parts.values() if x["agreement"] is not None]
    quality = Quality(
        sqnr=min(sqnrs, default=None),
        agreement=min(agreements, default=None),
        outputs={f"{name}:{k}": v for name, x in parts.items() for k, v in x["outputs"].items()},
        not_compared={
            f"{name}:{k}": why for name, x in parts.items() for k, why in x["not_compared"].items()
        },
    )
    for name in measured.keys() - parts.keys():  # so that no gate passes for want of it
        quality["not_compared"][name] = "the graph was given no data"
    if metrics := [x["metric"] for x in parts.values() if "metric" in x]:
        quality["metric"] = min(metrics)
    return quality


def _one_run_of_each(speeds: Sequence[Speed | None]) -> Speed | None:
    timed = [speed for speed in speeds if speed]
    if len(timed) < len(speeds):
        return None
    before = sum(speed["reference_ms"] for speed in timed)
    after = sum(speed["ms"] for speed in timed)
    runs = min(speed["runs"] for speed in timed)
    total = Speed(speedup=before / after, reference_ms=before, ms=after, runs=runs)
    if any(speed.get("estimated") for speed in timed):
        total["estimated"] = True
    return total


def _total_size(sizes: Sequence[Size]) -> Size:
    total = Size(
        reference_bytes=sum(size["reference_bytes"] for size in sizes),
        bytes=sum(size["bytes"] for size in sizes),
    )
    if "float_bytes" in sizes[0]:
        total["float_bytes"] = sum(size["float_bytes"] for size in sizes)
        weights = [weight for size in sizes for weight in size["float_weights"]]
        total["float_weights"] = gathered_weights({None: weights})
    return total


def _summed(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    return dict(sum(map(Counter, counts), Counter[str]()).most_common())
