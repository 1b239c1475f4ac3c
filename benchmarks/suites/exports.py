"""Whole exports, quantized in one command from raw data and run by Optimum."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks import records
from benchmarks.bench import QUANTCLI, Bench
from benchmarks.process import ROOT
from benchmarks.tables import Row, table, verdict

WORKLOADS = {  # flags, and targets
    "whisper": ("", "wer <= 2, prompt >= 1.05, step >= 1.3, mb <= 45"),
    "flan-t5": ("", "tokens >= 94, step >= 1.3, mb <= 110"),
    "smollm-chat": ("--weights int4", "perplexity <= 25.1, pace >= 0.97, mb <= 105"),
}
LOADED = ("model.onnx", "encoder_model.onnx", "decoder_model_merged.onnx")


def tables(bench: Bench) -> Iterator[str]:
    for workload in bench.chosen(list(WORKLOADS)):
        with bench.attempt(workload):
            yield table(f"{workload}, in Optimum (pace against ort)", "tool", rows(bench, workload))


def rows(bench: Bench, workload: str) -> dict[str, Row]:
    (flags, targets) = WORKLOADS[workload]
    folder = bench.folder(workload)
    export = folder / "model"
    peer = bench.out / workload / "ort"
    ours = bench.out / workload / "quantcli"
    in_optimum = [bench.optimum_python, "-m"]
    quantize = [QUANTCLI, "quantize", export, "--data", folder / "calib", *flags.split()]
    usage = [
        {},
        bench.timed(workload, "ort", [*in_optimum, "benchmarks.exports.peer", export, peer], peer),
        bench.timed(workload, "quantcli", [*quantize, "-o", ours], ours),
    ]
    score = list(map(str, [*in_optimum, "benchmarks.exports.score", folder, peer, ours]))
    digest = records.models_digest(*graphs(peer), *graphs(ours))
    figures = records.kept(
        bench.out / workload / "scores" / f"optimum-{digest}.json",
        lambda: json.loads(subprocess.check_output(score, cwd=ROOT).splitlines()[-1]),
    )
    for row, used, path in zip(figures, usage, (export, peer, ours), strict=True):
        row |= used | {"mb": sum(map(records.size_mb, graphs(path)))}
    figures[2]["pace"] = figures[2]["step"] / figures[1]["step"]
    figures[2]["target"] = verdict(figures[2], targets)
    return dict(zip(("float", "ort", "quantcli"), figures, strict=True))


def graphs(folder: Path) -> list[Path]:
    return [folder / name for name in LOADED if (folder / name).exists()]
