"""The time and memory that calibrating and quantizing take, and how they grow."""

import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import generated, scoring
from benchmarks.bench import QUANTCLI, Bench
from benchmarks.catalog import CORE, PEERS
from benchmarks.records import Figures
from benchmarks.tables import Row, table, verdict

FEW_BATCHES = 24
FEW_NODES = 500
SHORT_SECONDS = 6


def tables(bench: Bench) -> Iterator[str]:
    for workload in bench.chosen(["sample", *CORE], default=CORE):
        with bench.attempt(f"cost of {workload}"):
            yield table(f"Cost on {workload}", "measure", workload_rows(bench, workload))
    if bench.chosen(["generated"]):
        yield table("Cost on a generated graph", "measure", graph_size_rows(bench))


def compared(value: float, baseline: float, limit: float) -> Row:
    row = {"measured": value, "baseline": baseline, "ratio": value / baseline}
    return {**row, "target": verdict(row, f"ratio <= {limit:.3g}")}


def calibrate(bench: Bench, workload: str, name: str, model: Path, data: Path) -> Figures:
    output = bench.out / workload / f"{name}.qcal"
    return bench.timed(workload, name, [QUANTCLI, "calibrate", model, "--data", data, "-o", output])


def calibrate_on_copies(bench: Bench, workload: str, copies: int) -> Figures:
    """The same batches over again, so that only their number changes and not their shapes."""
    folder = bench.folder(workload)
    name = f"calibrate-{copies}x"
    data = bench.out / workload / f"{name}-batches"
    data.mkdir(parents=True, exist_ok=True)
    files = scoring.spread(sorted((folder / "calib").glob("*.npz")), FEW_BATCHES)
    for index, file in enumerate([*files] * copies):
        shutil.copyfile(file, data / f"{index:04d}.npz")
    try:
        return calibrate(bench, workload, name, folder / "model.onnx", data)
    finally:
        shutil.rmtree(data)


def calibration_seconds(bench: Bench, workload: str) -> tuple[float, float]:
    """Of `calibrate` and of a float pass. Short runs are noisy, and give the median of five."""
    folder = bench.folder(workload)
    pairs = []
    float_pass = [sys.executable, "-m", "benchmarks.float_pass", folder]
    for turn in range(5):
        floor = bench.timed(workload, f"float-pass-{turn}", float_pass)["seconds"]
        ours = calibrate(
            bench, workload, f"calibrate-{turn}", folder / "model.onnx", folder / "calib"
        )
        pairs.append((ours["seconds"], floor))
        if floor > SHORT_SECONDS:
            break
    return median(pair[0] for pair in pairs), median(pair[1] for pair in pairs)


def workload_rows(bench: Bench, workload: str) -> dict[str, Row]:
    minmax = PEERS[workload].minmax or "ort-tuned"
    full, floor = calibration_seconds(bench, workload)
    peer = bench.peer(workload, minmax)
    fast = bench.quantize(workload, "quantcli-fast", "--effort fast")
    few, many = (calibrate_on_copies(bench, workload, copies) for copies in (1, 10))
    quick = f"quantize --effort fast against {minmax}"
    growth = f"calibrate, {10 * FEW_BATCHES} batches against {FEW_BATCHES}"
    return {
        # The limit is 1.6 float passes and a second.
        "calibrate against a float pass, s": compared(full, floor, 1.6 + 1 / floor),
        f"{quick}, s": compared(fast["seconds"], peer["seconds"], 1),
        f"{quick}, peak MB": compared(fast["peak_mb"], peer["peak_mb"], 1),
        f"{growth}, s": compared(many["seconds"], few["seconds"], 11),
        f"{growth}, peak MB": compared(many["peak_mb"], few["peak_mb"], 1.15),
    }


def graph_seconds(bench: Bench, nodes: int) -> Figures:
    name = f"nodes-{nodes}"
    folder = bench.out / name
    generated.write_stack(folder, vocabulary=256, width=64, layers=nodes // generated.NODES_A_LAYER)
    model = folder / "model.onnx"
    data = folder / "calib"
    fast = [QUANTCLI, "quantize", model, "--data", data, "--effort", "fast"]
    usage = {
        "calibrate": calibrate(bench, name, "calibrate", model, data),
        "quantize --effort fast": bench.timed(name, "fast", [*fast, "-o", folder / "fast.onnx"]),
    }
    return {command: figures["seconds"] for command, figures in usage.items()}


def graph_size_rows(bench: Bench) -> dict[str, Row]:
    few = graph_seconds(bench, FEW_NODES)
    many = graph_seconds(bench, 10 * FEW_NODES)
    growth = f"{10 * FEW_NODES} nodes against {FEW_NODES}, s"
    return {f"{command}, {growth}": compared(many[command], few[command], 12) for command in few}
