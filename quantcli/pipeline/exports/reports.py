"""Gather the reports of an export's graphs into one."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from quantcli.graph.load import Source
from quantcli.pipeline.exports.decoding import Decoding
from quantcli.pipeline.exports.layout import Export
from quantcli.report_types import Report


def statistics_file(folder: Path, graph: Source) -> Path:
    return folder / f"{graph.path.stem}.qcal"


def add_graph(report: Report, part: Report, graph: Source) -> None:
    """Graphs reuse tensors' names, so those get the file's. Layers keep theirs, for --exclude."""
    name = graph.path.name
    for key, tensor in part.get("tensors", {}).items():
        report.setdefault("tensors", {})[f"{name}:{key}"] = tensor
    for layer in part.get("layers", []):
        tensor_name = layer["input"] and f"{name}:{layer['input']}"
        report.setdefault("layers", []).append({**layer, "graph": name, "input": tensor_name})
    for step in part.get("steps", []):
        report.setdefault("steps", []).append({**step, "detail": f"{name}: {step['detail']}"})
    if "kernels" in part:
        counts = Counter(report.get("kernels", {})) + Counter(part["kernels"])
        report["kernels"] = dict(counts.most_common())
    report["warnings"] += [text for text in part["warnings"] if text not in report["warnings"]]


def decoding_notes(export: Export, decoding: Decoding) -> Iterator[str]:
    used = [source.path for source in export.sources]
    others = len(set(used[0].parent.glob("*.onnx")) - set(used))
    left = f"; {others} other .onnx file(s) were left out" if others else ""
    yield f"Graphs: {', '.join(path.name for path in used)}{left}."
    instead = ", though the config asks to sample or search" * (
        decoding.do_sample or decoding.num_beams > 1
    )
    yield f"Generation is greedy{instead}, for up to {decoding.most_tokens} tokens a sample."
