"""Generated models beyond protobuf's 2 GB limit. They take about 11 GB of disk."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import QUANTCLI, Bench
from benchmarks.generated import write_stack
from benchmarks.records import size_mb
from benchmarks.tables import Row, table, verdict

WIDTH = 4096


def tables(bench: Bench) -> Iterator[str]:
    if not bench.chosen(["generated"]):
        return
    huge = bench.out / "large-4gb"
    big = bench.out / "large-2.5gb"
    # 4.4e9 bytes, so that even half of it is over the limit.
    write_stack(huge, vocabulary=65_536, width=WIDTH, layers=49)
    write_stack(big, vocabulary=32_768, width=WIDTH, layers=30)
    rows = {}
    with bench.attempt("large int4"):
        rows["--mode weights --weights int4"] = streamed_int4(bench, huge)
    with bench.attempt("large fp16"):
        flags = ["--mode", "weights", "--weights", "fp16"]
        rows["--mode weights --weights fp16"] = quantized(bench, huge, "fp16", flags)
    with bench.attempt("large static"):
        flags = ["--effort", "fast", "--data", str(big / "calib")]
        rows["--effort fast"] = quantized(bench, big, "fast", flags)
    yield table("Large models", "flags", rows)


def quantized(bench: Bench, folder: Path, name: str, flags: list[str]) -> Row:
    model = folder / "model.onnx"
    output = folder / f"{name}.onnx"
    usage = bench.timed(folder.name, name, [QUANTCLI, "quantize", model, *flags, "-o", output])
    return {"float_mb": size_mb(model), "mb": size_mb(output), **usage}


def streamed_int4(bench: Bench, folder: Path) -> Row:
    model = folder / "model.onnx"
    output = folder / "int4.onnx"
    peak = folder / "int4-peak.json"
    command = [sys.executable, "-m", "benchmarks.peak_before_check", model, output, peak]
    row = bench.timed(folder.name, "int4", command)
    row |= {"float_mb": size_mb(model), "mb": size_mb(output)}
    row["peak_mb_before_check"] = json.loads(peak.read_text())
    return {**row, "target": verdict(row, "peak_mb_before_check <= 1000")}
