"""Where a written model spends its time: python -m benchmarks.kernels WORKLOAD MODEL.onnx ...

Each model runs some of the workload's test batches on one thread. Integer products are the work
that must be done, so the largest of the other kernels is the one to go after.
"""

import argparse
from pathlib import Path

import numpy as np

from quantcli.arrays import Batch
from quantcli.graph.load import load_model
from quantcli.graph.operators import is_integer_kernel
from quantcli.runtimes.ort import OnnxRuntime
from quantcli.runtimes.ort.profile import operator_times

_LEAST_SHARE = 0.01


def profile(path: Path, batches: list[Batch]) -> str:
    """A Markdown table of the kernels that take 1% or more."""
    times = operator_times(load_model(path).model, OnnxRuntime(path, threads=1), batches)
    total = sum(row["ms"] for row in times)
    products = sum(row["share"] for row in times if is_integer_kernel(row["op"]))
    lines = [
        f"{path}: {total:.1f} ms a batch, {products:.0%} in integer products",
        "",
        "| Kernel | Nodes | ms | Share |",
        "|---|---|---|---|",
    ]
    for row in times:
        if row["share"] >= _LEAST_SHARE:
            lines.append(f"| {row['op']} | {row['nodes']} | {row['ms']:.2f} | {row['share']:.1%} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Path, help="a folder with test/*.npz")
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--batches", type=int, default=8)
    arguments = parser.parse_args()
    files = sorted((arguments.workload / "test").glob("*.npz"))
    if not files or arguments.batches < 1:
        parser.error(f"no batches to run in {arguments.workload / 'test'}")
    chosen = files[:: max(1, len(files) // arguments.batches)][: arguments.batches]
    batches: list[Batch] = [dict(np.load(file)) for file in chosen]
    for path in arguments.models:
        print(profile(path, batches), end="\n\n")


if __name__ == "__main__":
    main()
