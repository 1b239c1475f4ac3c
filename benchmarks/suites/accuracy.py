"""Accuracy, speed, size and cost of quantcli's models beside the peers'."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.bench import Bench
from benchmarks.catalog import BASELINE, PEERS
from benchmarks.tables import Row, table, verdict


@dataclass(frozen=True)
class Recipe:
    flags: str
    data: bool = True


RECIPES = {
    "quantcli": Recipe(""),
    "quantcli-drop-padding": Recipe("--drop-padding"),
    "quantcli-dynamic": Recipe("--mode dynamic", data=False),
    "quantcli-int4-data": Recipe("--mode weights --weights int4"),
    "quantcli-int4": Recipe("--mode weights --weights int4", data=False),
    "quantcli-q8_0": Recipe("--mode weights --weights q8_0", data=False),
}
UNTARGETED = {"quantcli": ""}
# Workload: the recipes to run, each with its targets.
TARGETS = {
    "sample": UNTARGETED,
    "resnet50": {"quantcli": "sqnr >= 22, pace >= 1.02, mb <= 27, float_passes <= 4"},
    "vit": {"quantcli": "sqnr >= 31.5, pace >= 1.1, mb <= 90, float_passes <= 4"},
    "efficientnet": {"quantcli": "agreement >= 98, pace >= 1.05, mb <= 5.3"},
    "yolo": {"quantcli": "kept >= 96, extra <= 3, pace >= 1.12, mb <= 3.5"},
    "detr": {"quantcli": "detections >= 95, pace >= 0.9, mb <= 46"},
    "ocr": {"quantcli": "lines >= 99, speedup >= 1.35, mb <= 3.3"},
    "minilm": {
        "quantcli": "cosine >= 0.9991, pace >= 1, mb <= 24, float_passes <= 5",
        "quantcli-drop-padding": "cosine >= 0.9991, pace >= 1.2, mb <= 24",
        "quantcli-dynamic": "cosine >= 0.992, pace >= 0.97, mb <= 24",
    },
    "distilbert": {"quantcli": "sqnr >= 35, pace >= 1.6, mb <= 69, float_passes <= 4"},
    "reranker": UNTARGETED,
    "wav2vec2": {"quantcli": "wer <= 4, pace >= 1, mb <= 105"},
    "smollm": {
        "quantcli-int4-data": "perplexity <= 30.3, mb <= 105",
        "quantcli-int4": "perplexity <= 35, mb <= 110",
        "quantcli-q8_0": "perplexity <= 29.9, mb <= 165",
    },
}


def tables(bench: Bench) -> Iterator[str]:
    for workload in bench.chosen(list(TARGETS)):
        with bench.attempt(workload):
            yield workload_table(bench, workload)


def workload_table(bench: Bench, workload: str) -> str:
    peers = PEERS[workload]
    targets = TARGETS[workload]
    rows: dict[str, Row] = {"float": bench.accuracy(workload, "float")}
    for tool in peers.names:
        with bench.attempt(f"{workload}/{tool}"):
            rows[tool] = bench.peer(workload, tool) | bench.accuracy(workload, tool)
            if tool != peers.fastest:  # timed alone, so that the figure outlives our changes
                rows[tool] = {**rows[tool], **bench.speed(workload, [tool])[tool]}
    if bench.baseline:
        with bench.attempt(f"{workload}/{BASELINE}"):
            usage = bench.by_baseline(workload, RECIPES[next(iter(targets))].flags)
            rows[BASELINE] = usage | bench.accuracy(workload, BASELINE)
    for tool in targets:
        with bench.attempt(f"{workload}/{tool}"):
            rows[tool] = own_row(bench, workload, tool)
    raced = [tool for tool in (peers.fastest, BASELINE, *targets) if tool in rows]
    for tool, speed in bench.speed(workload, raced, peers.fastest).items():
        rows[tool] = {**rows[tool], **speed}
    judged: dict[str, Row] = {
        tool: {**row, "target": verdict(row, targets[tool]) if targets.get(tool) else ""}
        for tool, row in rows.items()
    }
    return table(f"{workload} (pace against {peers.fastest})", "tool", judged)


def own_row(bench: Bench, workload: str, tool: str) -> Row:
    recipe = RECIPES[tool]
    usage = bench.quantize(workload, tool, recipe.flags, data=recipe.data)
    report = json.loads(bench.model(workload, tool).with_suffix(".report.json").read_text())
    return {
        **usage,
        **bench.accuracy(workload, tool),
        "verdict": report["verdict"],
        "float_passes": usage["seconds"] / bench.float_pass_seconds(workload),
    }
