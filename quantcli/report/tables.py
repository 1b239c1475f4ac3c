"""The record's small tables, as text cells that any view can lay out."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from quantcli.report import text
from quantcli.report_types import Benchmark, Report, is_float_layer


class Column(NamedTuple):
    title: str
    # A name comes from the user's files; a flag is there to be copied; a tag is one of few words.
    kind: Literal["text", "name", "number", "flag", "tag"] = "text"


_RANKED = 10
_EXCLUDE = Column("To leave it in float", "flag")


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    note: str = ""
    bars: Sequence[float] = ()  # each row's weight from 0 to 1, for views that draw
    about: str = ""  # a file's name, which never goes in the title: views trust that as markup

    def __bool__(self) -> bool:
        return bool(self.rows)


def numbers(*titles: str) -> list[Column]:
    return [Column(title, "number") for title in titles]


def relative(values: Sequence[float]) -> list[float]:
    largest = max(values, default=0)
    return [max(value, 0) / largest if largest > 0 else 0 for value in values]


def outputs(report: Report) -> Table:
    columns = [Column("Output", "name"), *numbers("SQNR", "Cosine", "Largest error", "Agreement")]
    if "quality" not in report:
        return Table("Outputs", columns, [])
    quality, rows = report["quality"], []
    for name, error in sorted(quality["outputs"].items(), key=lambda item: item[1]["sqnr"]):
        rows.append(
            [
                name,
                text.decibels(error["sqnr"]),
                text.number(error["cosine"], ".5f"),
                text.number(error["max_error"]),
                text.percent(error["agreement"]),
            ]
        )
        for part in error.get("parts", []):
            rows.append([name + part["label"], text.decibels(part["sqnr"]), "", "", ""])
    note = "Error against the reference model. Each 6 dB of SQNR halves it."
    return Table("Outputs", columns, rows, note)


def not_compared(report: Report) -> Table:
    reasons = report["quality"]["not_compared"] if "quality" in report else {}
    return Table("Not compared", [Column("Output", "name"), Column("Why")], list(reasons.items()))


def steps(report: Report) -> Table:
    columns = [Column("Step"), Column("Outcome", "tag"), *numbers("SQNR"), Column("Detail")]
    rows = [
        [
            step["name"],
            step["outcome"],
            text.decibels(step["sqnr"]) if "sqnr" in step else "",
            step["detail"],
        ]
        for step in report.get("steps", [])
    ]
    note = "Judged on the calibration batches. --without NAME turns an algorithm off."
    return Table("Steps tried", columns, rows, note)


def layers(report: Report) -> Table:
    """The names that --include, --exclude and rules are searched in."""
    columns = [Column("Layer", "name"), Column("Weight", "name"), Column("Precision", "tag")]
    rows = [[x["name"], x["weight"], x["precision"]] for x in report.get("layers", [])]
    return Table("Layers", columns, rows)


def float_layers(report: Report) -> Table:
    columns = [Column("Layer", "name"), Column("Op", "name"), Column("Reason")]
    left = sorted(filter(is_float_layer, report.get("layers", [])), key=lambda x: -x["parameters"])
    return Table("Left in float", columns, [[x["name"], x["op"], x["reason"]] for x in left])


def ranges(report: Report) -> Table:
    columns = [Column("Tensor", "name"), *numbers("Min", "Max", "Range", "Clipped", "Batches")]
    rows = [
        [
            name,
            text.number(tensor["min"]),
            text.number(tensor["max"]),
            " to ".join(map(text.number, tensor.get("range", []))),
            text.number(tensor["clipped"], ".4%") if "clipped" in tensor else "",
            f"{tensor['batches']:,}",
        ]
        for name, tensor in report.get("tensors", {}).items()
    ]
    return Table("Tensors", columns, rows)


def shapes(report: Report) -> Table:
    seen = report["data"]["shapes"] if "data" in report else {}
    columns = [Column("Input", "name"), Column("Shape", "name"), *numbers("Batches")]
    entries = [(name, shape, n) for name, counts in seen.items() for shape, n in _by_count(counts)]
    rows = [[name, shape or "scalar", f"{count:,}"] for name, shape, count in entries]
    return Table("Shapes seen", columns, rows, bars=relative([count for *_, count in entries]))


def skipped(report: Report) -> Table:
    samples = report["data"]["skipped"] if "data" in report else []
    return Table("Skipped samples", [Column("Sample and cause")], [[item] for item in samples])


def kernels(report: Report) -> Table:
    note = "What the runtime really runs, after its own fusions."
    return _counts("Kernels", report.get("kernels", {}), note)


def latency(report: Report) -> Table:
    benchmarks = report.get("benchmarks", [])
    columns = [
        Column("Model", "name"),
        *numbers("Size", "Median", "p90", "p99", "Spread", "Samples/s", "Speedup"),
    ]
    rows = [
        [
            _timed(timing),
            text.size(timing["model"]["bytes"]),
            text.milliseconds(timing["median_ms"]),
            text.milliseconds(timing["p90_ms"]),
            text.milliseconds(timing["p99_ms"]),
            text.number(timing["spread"], ".1%"),
            text.number(timing["throughput"], ",.1f"),
            text.number(timing["speedup"], ".2f", "x"),
        ]
        for timing in benchmarks
    ]
    return Table("Latency", columns, rows, bars=relative([x["median_ms"] for x in benchmarks]))


def operator_times(report: Report) -> Iterator[Table]:
    columns = [Column("Operator", "name"), *numbers("Nodes", "Time", "Share")]
    for timing in report.get("benchmarks", []):
        times = timing["operators"]
        rows = [
            [x["op"], f"{x['nodes']:,}", text.milliseconds(x["ms"]), f"{x['share']:.1%}"]
            for x in times
        ]
        bars = [x["share"] for x in times]
        yield Table("Time by operator", columns, rows, bars=bars, about=_timed(timing))


def _timed(timing: Benchmark) -> str:
    return timing["model"]["path"] + (f" ({timing['phase']})" if "phase" in timing else "")


def structure(report: Report) -> Iterator[Table]:
    if "structure" not in report:
        return
    model = report["structure"]
    for title, ports in (("Input", model["inputs"]), ("Output", model["outputs"])):
        rows = [[port["name"], port["dtype"], _shape(port["shape"])] for port in ports]
        yield Table(title + "s", [Column(title, "name"), Column("Type"), Column("Shape")], rows)
    yield Table("Data needed", [Column("")], [[line] for line in model["data_needed"]])
    yield _counts("Operators", model["operators"])
    for key, sizes in (("type", model["bytes_by_type"]), ("operator", model["bytes_by_operator"])):
        rows = [[name, text.size(count)] for name, count in sizes.items()]
        columns = [Column(key.title(), "name"), *numbers("Size")]
        yield Table(f"Bytes by {key}", columns, rows, bars=relative(list(sizes.values())))
    columns = [Column("Tensor", "name"), Column("Type"), Column("Shape"), *numbers("Size")]
    rows = [
        [x["name"], x["dtype"], _shape(x["shape"]), text.size(x["bytes"])] for x in model["largest"]
    ]
    yield Table("Largest tensors", columns, rows)
    yield Table("Metadata", [Column("Key", "name"), Column("Value")], [*model["metadata"].items()])


def _counts(title: str, counts: Mapping[str, int], note: str = "") -> Table:
    ordered = _by_count(counts)
    rows = [[name, f"{count:,}"] for name, count in ordered]
    columns = [Column("Operator", "name"), *numbers("Nodes")]
    return Table(title, columns, rows, note, relative([count for _, count in ordered]))


def _by_count(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: -item[1])


def _shape(shape: Sequence[int | str | None] | None) -> str:
    if shape is None:
        return "unknown"
    return " x ".join("?" if size is None else str(size) for size in shape) or "scalar"


def sensitive_layers(report: Report) -> Table:
    ranked = [x for x in report.get("layers", []) if "error_share" in x and not is_float_layer(x)]
    worst = sorted(ranked, key=lambda layer: -layer["error_share"])[:_RANKED]
    columns = [
        Column("Layer", "name"),
        Column("Precision", "tag"),
        *numbers("Parameters", "SQNR alone", "Share of error"),
        _EXCLUDE,
    ]
    rows = [
        [
            layer["name"],
            layer["precision"],
            f"{layer['parameters']:,}",
            text.decibels(layer["sensitivity"]) if "sensitivity" in layer else "",
            f"{layer['error_share']:.1%}",
            text.exclude_flag(layer["name"]),
        ]
        for layer in worst
    ]
    note = (
        "Each layer's estimated share of the task's error, and the outputs' SQNR with only it "
        "quantized. Exclude from the top: removing half of the error gains about 3 dB."
    )
    return Table(
        "Sensitive layers", columns, rows, note, relative([x["error_share"] for x in worst])
    )


def frontier(report: Report) -> Table:
    columns = [
        *numbers("Score", "Predicted speedup", "Predicted size", "Layers raised"),
        Column("", "tag"),
        Column("To get it", "flag"),
    ]
    rows = [
        [
            text.score(point["score"]),
            text.number(point["speedup"], ".2f", "x"),
            text.size(point["bytes"]),
            str(point["raised"]),
            "chosen" if point["chosen"] else "measured" if point["measured"] else "predicted",
            "" if point["chosen"] else point["flag"],
        ]
        for point in report.get("frontier", [])
    ]
    note = "Other mixed precisions. Scores are as expected from the search's own batches."
    return Table("Accuracy against speed", columns, rows if len(rows) > 1 else [], note)


def layer_errors(report: Report) -> Table:
    worst = report.get("layer_errors", [])[:_RANKED]
    quantized = {layer["name"] for layer in report.get("layers", []) if not is_float_layer(layer)}
    columns = [
        Column("Node", "name"),
        Column("Op", "name"),
        *numbers("SQNR in", "SQNR out"),
        _EXCLUDE,
    ]
    rows = [
        [
            error["name"],
            error["op"],
            "exact" if error["input_sqnr"] is None else text.decibels(error["input_sqnr"]),
            text.decibels(error["sqnr"]),
            text.exclude_flag(error["name"]) if error["name"] in quantized else "",
        ]
        for error in worst
    ]
    note = "Tensors that both models compute, by the noise that each node adds."
    bars = relative([error["added_noise"] for error in worst])
    return Table("Where error enters", columns, rows, note, bars)
