"""`--target openvino` beside NNCF, both run in OpenVINO."""

import json
from collections.abc import Iterator

from benchmarks import records, runtimes, scoring
from benchmarks.bench import Bench
from benchmarks.catalog import CORE, PEERS
from benchmarks.tables import table

OURS = "quantcli-openvino"


def tables(bench: Bench) -> Iterator[str]:
    for workload in bench.chosen(["sample", *CORE, "efficientnet", "yolo"]):
        with bench.attempt(f"{workload} in OpenVINO"):
            yield workload_table(bench, workload)


def kernels(bench: Bench, workload: str, tool: str) -> records.Figures:
    batch = scoring.load_batch(scoring.held_out_files(bench.folder(workload))[0])
    return records.kept(
        bench.record(workload, "kernels-openvino", [tool]),
        lambda: runtimes.openvino_kernels(bench.model(workload, tool), batch),
    )


def workload_table(bench: Bench, workload: str) -> str:
    peer = PEERS[workload].nncf or "nncf"
    rows = {
        peer: bench.peer(workload, peer),
        OURS: bench.quantize(workload, OURS, "--target openvino"),
    }
    speeds = bench.speed(workload, list(rows), peer, runtimes.openvino)
    for tool, row in rows.items():
        row |= bench.accuracy(workload, tool, runtimes.openvino)
        row |= kernels(bench, workload, tool) | speeds[tool]
    report = json.loads(bench.model(workload, OURS).with_suffix(".report.json").read_text())
    rows[OURS]["reported_speedup"] = report["speed"]["speedup"]
    rows = {"float": bench.accuracy(workload, "float"), **rows}
    return table(f"{workload} in OpenVINO (pace against {peer})", "tool", rows)
