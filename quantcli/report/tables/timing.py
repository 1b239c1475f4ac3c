"""The tables of `bench`."""

from collections.abc import Iterator

from quantcli.report import text
from quantcli.report.tables.table import Column, Table, numbers, relative
from quantcli.report_types import Benchmark, Report


def latency(report: Report) -> Table:
    benchmarks = report.get("benchmarks", [])
    columns = [
        Column("Model", "name"),
        *numbers("Size", "Median", "p90", "p99", "Spread", "Samples/s", "Speedup"),
    ]
    rows = [
        [
            _label(timing),
            text.size(timing["model"]["bytes"]),
            text.milliseconds(timing["median_ms"]),
            text.milliseconds(timing["p90_ms"]),
            text.milliseconds(timing["p99_ms"]),
            text.number(timing["spread"], ".1%"),
            text.number(timing["throughput"], ",.1f"),
            text.ratio(timing["speedup"]),
        ]
        for timing in benchmarks
    ]
    note = "A speedup compares runs on the same batch, so it need not be the ratio of the medians."
    bars = relative([timing["median_ms"] for timing in benchmarks])
    return Table("Latency", columns, rows, note if len(rows) > 1 else "", bars)


def operator_times(report: Report) -> Iterator[Table]:
    columns = [Column("Operator", "name"), *numbers("Nodes", "Time", "Share")]
    for timing in report.get("benchmarks", []):
        operators = timing["operators"]
        rows = [
            [x["op"], f"{x['nodes']:,}", text.milliseconds(x["ms"]), f"{x['share']:.1%}"]
            for x in operators
        ]
        bars = [operator["share"] for operator in operators]
        yield Table("Time by operator", columns, rows, bars=bars, about=_label(timing))


def _label(timing: Benchmark) -> str:
    path = timing["model"]["path"]
    return f"{path} ({timing['phase']})" if "phase" in timing else path
