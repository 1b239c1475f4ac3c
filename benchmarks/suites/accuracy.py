"""Accuracy, speed, size and cost of quantcli's models beside the peers'."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.bench import Bench
from benchmarks.catalog import PEERS
from benchmarks.tables import Row, table, verdict


@dataclass(frozen=True)
class Recipe:
    flags: str
    data: bool = True


RECIPES = {
    "quantcli": Recipe(""),
    "quantcli-fast": Recipe("--effort fast"),
    "quantcli-dynamic": Recipe("--mode dynamic", data=False),
    "quantcli-int4-data": Recipe("--mode weights --weights int4"),
    "quantcli-int4": Recipe("--mode weights --weights int4", data=False),
    "quantcli-q8_0": Recipe("--mode weights --weights q8_0", data=False),
}
UNTARGETED = {"quantcli-fast": "", "quantcli": ""}
# Workload: the recipes to run, each with its targets.
TARGETS = {
    "sample": UNTARGETED,
    "resnet50": {
        "quantcli-fast": "sqnr >= 11, pace >= 0.95, mb <= 27",
        "quantcli": "sqnr >= 20.5, agreement >= 98, pace >= 0.97, mb <= 27, time_vs_nncf <= 2",
    },
    "minilm": {
        "quantcli-fast": "cosine >= 0.988, pace >= 0.95, mb <= 24",
        "quantcli": "cosine >= 0.9991, pace >= 0.97, mb <= 24, time_vs_nncf <= 2",
        "quantcli-dynamic": "cosine >= 0.992, pace >= 0.97, mb <= 24",
    },
    "distilbert": {
        "quantcli-fast": "sqnr >= 20, pace >= 0.95, mb <= 69",
        "quantcli": "sqnr >= 34.5, pace >= 0.97, mb <= 69, time_vs_nncf <= 2",
    },
    "vit": {
        "quantcli-fast": "",
        "quantcli": "sqnr >= 31.5, pace >= 0.97, mb <= 90, time_vs_nncf <= 2",
    },
    "ocr": {
        "quantcli-fast": "",
        "quantcli": "lines >= 99, speedup >= 1.35, mb <= 3.3, time_vs_nncf <= 2",
    },
    "smollm": {
        "quantcli-int4-data": "perplexity <= 30.3, mb <= 105",
        "quantcli-int4": "perplexity <= 35, mb <= 110",
        "quantcli-q8_0": "perplexity <= 29.9, mb <= 165",
    },
    "detr": {"quantcli-fast": "", "quantcli": "detections >= 95, pace >= 0.9, mb <= 46"},
    "reranker": UNTARGETED,
    "wav2vec2": {"quantcli-fast": "", "quantcli": "wer <= 2, pace >= 1, mb <= 105"},
    "yolo": {"quantcli": "kept >= 96, extra <= 4, pace >= 1, speedup >= 1.15, mb <= 3.5"},
    "efficientnet": {"quantcli": "agreement >= 98.5, pace >= 1, mb <= 5.3"},
}


def tables(bench: Bench) -> Iterator[str]:
    for workload in bench.chosen(list(TARGETS)):
        with bench.attempt(workload):
            yield workload_table(bench, workload)


def workload_table(bench: Bench, workload: str) -> str:
    peers, targets = PEERS[workload], TARGETS[workload]
    rows = {"float": bench.accuracy(workload, "float")}
    for tool in peers.names:
        with bench.attempt(f"{workload}/{tool}"):
            rows[tool] = bench.peer(workload, tool) | bench.accuracy(workload, tool)
            if tool != peers.fastest:  # timed alone, so that the figure outlives our changes
                rows[tool] |= bench.speed(workload, [tool])[tool]
    for tool in targets:
        with bench.attempt(f"{workload}/{tool}"):
            usage = bench.quantize(workload, tool, RECIPES[tool].flags, RECIPES[tool].data)
            rows[tool] = usage | bench.accuracy(workload, tool)
            if peers.nncf and peers.nncf in rows:
                rows[tool]["time_vs_nncf"] = usage["seconds"] / rows[peers.nncf]["seconds"]
    raced = [tool for tool in (peers.fastest, *targets) if tool in rows]
    for tool, speed in bench.speed(workload, raced, peers.fastest).items():
        rows[tool] |= speed
    judged: dict[str, Row] = {
        tool: {**row, "target": verdict(row, targets[tool]) if targets.get(tool) else ""}
        for tool, row in rows.items()
    }
    return table(f"{workload} (pace against {peers.fastest})", "tool", judged)
