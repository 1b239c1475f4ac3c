"""Gather what was found for each of several graphs into one report."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from quantcli.pipeline.subjects.subject import Subject
from quantcli.report_types import DataInfo, Report, Structure, WeightInfo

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
        report["kernels"] = summed([report.get("kernels", {}), part["kernels"]])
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
        operators=summed(part["operators"] for part in parts.values()),
        parameters=sum(part["parameters"] for part in parts.values()),
        bytes_by_type=summed(part["bytes_by_type"] for part in parts.values()),
        bytes_by_operator=summed(part["bytes_by_operator"] for part in parts.values()),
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
            for name, part in zip(names_of(subjects), parts, strict=True)
            for port, seen in part["shapes"].items()
        },
        notes=list(dict.fromkeys(note for part in parts for note in part["notes"])),
    )


def names_of(subjects: Sequence[Subject]) -> list[str]:
    return [str(subject.name_of(subject.sources[0])) for subject in subjects]


def summed(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    return dict(sum(map(Counter, counts), Counter[str]()).most_common())
