"""Run the benchmark: python -m benchmarks.run --workloads FOLDER --out FOLDER"""

import argparse
import compileall
import os
import sys
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.catalog import PEERS, VERDICT_PEERS
from benchmarks.process import ROOT
from benchmarks.suites import (
    ablation,
    accuracy,
    cost,
    exports,
    generation,
    large,
    openvino,
    verdict,
)

SUITES = {
    "accuracy": accuracy.tables,
    "ablation": ablation.tables,
    "generation": generation.tables,
    "exports": exports.tables,
    "openvino": openvino.tables,
    "cost": cost.tables,
    "large": large.tables,
    "verdict": verdict.tables,
    "own-verdict": verdict.own_tables,
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.run")
    parser.add_argument("--workloads", type=Path, required=True, help="from benchmarks.workloads")
    parser.add_argument("--out", type=Path, required=True, help="gets models, logs and records")
    workloads = [*(PEERS | VERDICT_PEERS), *exports.WORKLOADS, "generated"]
    parser.add_argument("--only", nargs="+", action="extend", choices=workloads)
    parser.add_argument("--suite", nargs="+", action="extend", choices=SUITES)
    parser.add_argument(
        "--peer-python", type=Path, default=Path(sys.executable), help="a Python that has NNCF"
    )
    parser.add_argument(
        "--optimum-python", type=Path, default=Path(sys.executable), help="one that has Optimum"
    )
    parser.add_argument("--baseline", type=Path, help="an earlier quantcli, to compare with")
    parser.add_argument("--jobs", type=int, default=1, help="workloads at once, in that suite")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    # Turns off NNCF's, OpenVINO's and ONNX Runtime's usage statistics in the tools.
    os.environ.update(CI="true", NNCF_CI="1", ORT_DISABLE_TELEMETRY="1")
    # pip compiled the peers when it installed them, which it does not do for an editable install.
    compileall.compile_dir(ROOT / "quantcli", quiet=1)
    bench = Bench(
        workloads=options.workloads.resolve(),
        out=options.out.resolve(),
        only=options.only or [],
        # Not resolve(): a virtual environment's python is a link out of it.
        peer_python=options.peer_python.absolute(),
        optimum_python=options.optimum_python.absolute(),
        baseline=options.baseline and options.baseline.absolute(),
        jobs=options.jobs,
    )
    for suite in options.suite or SUITES:
        with bench.attempt(suite):
            for table in SUITES[suite](bench):
                print(table, flush=True)
    if bench.failures:
        print("### Failed\n", *(f"- {failure}" for failure in bench.failures), sep="\n")
    return 1 if bench.failures else 0


if __name__ == "__main__":
    sys.exit(main())
