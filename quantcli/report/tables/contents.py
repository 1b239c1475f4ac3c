"""Tables of what a model, its statistics and its data hold."""

from collections.abc import Iterator, Mapping, Sequence

from quantcli.report import text
from quantcli.report.tables.table import Column, Table, numbers, relative
from quantcli.report_types import PortInfo, Report, WeightInfo, is_float_layer


def layers(report: Report) -> Table:
    """The names that --include, --exclude and rules are searched in."""
    columns = [Column("Layer", "name"), Column("Weight", "name"), Column("Precision", "tag")]
    rows = [[x["name"], x["weight"], x["precision"]] for x in report.get("layers", [])]
    return Table("Layers", columns, rows)


def float_layers(report: Report) -> Table:
    columns = [Column("Layer", "name"), Column("Op", "name"), Column("Reason")]
    left = sorted(filter(is_float_layer, report.get("layers", [])), key=lambda x: -x["parameters"])
    return Table("Left in float", columns, [[x["name"], x["op"], x["reason"]] for x in left])


def kernels(report: Report) -> Table:
    note = "What the runtime really runs, after its own fusions."
    return _operator_counts("Kernels", report.get("kernels", {}), note)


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
    rows = []
    batches = []
    for name, counts in seen.items():
        for shape, count in _commonest_first(counts):
            rows.append([name, shape or "scalar", f"{count:,}"])
            batches.append(count)
    return Table("Shapes seen", columns, rows, bars=relative(batches))


def skipped(report: Report) -> Table:
    samples = report["data"]["skipped"] if "data" in report else []
    return Table("Skipped samples", [Column("Sample and cause")], [[item] for item in samples])


def structure(report: Report) -> Iterator[Table]:
    if "structure" not in report:
        return
    model = report["structure"]
    yield _ports("Input", model["inputs"])
    yield _ports("Output", model["outputs"])
    yield Table("Data needed", [Column("")], [[line] for line in model["data_needed"]])
    yield _operator_counts("Operators", model["operators"])
    yield _bytes_by("type", model["bytes_by_type"])
    yield _bytes_by("operator", model["bytes_by_operator"])
    yield _weights("Largest tensors", model["largest"])
    yield Table("Metadata", [Column("Key", "name"), Column("Value")], [*model["metadata"].items()])


def float_weights(report: Report) -> Table:
    """The summary names the first few."""
    weights = report["size"].get("float_weights", []) if "size" in report else []
    return _weights("Large weights in float", weights if len(weights) > text.MOST_NAMED else [])


def _weights(title: str, weights: Sequence[WeightInfo]) -> Table:
    columns = [Column("Tensor", "name"), Column("Type"), Column("Shape"), *numbers("Size")]
    rows = [[x["name"], x["dtype"], _shape(x["shape"]), text.size(x["bytes"])] for x in weights]
    return Table(title, columns, rows)


def _ports(kind: str, ports: Sequence[PortInfo]) -> Table:
    rows = [[port["name"], port["dtype"], _shape(port["shape"])] for port in ports]
    return Table(f"{kind}s", [Column(kind, "name"), Column("Type"), Column("Shape")], rows)


def _bytes_by(key: str, sizes: Mapping[str, int]) -> Table:
    columns = [Column(key.title(), "name"), *numbers("Size")]
    rows = [[name, text.size(count)] for name, count in sizes.items()]
    return Table(f"Bytes by {key}", columns, rows, bars=relative(list(sizes.values())))


def _operator_counts(title: str, counts: Mapping[str, int], note: str = "") -> Table:
    ordered = _commonest_first(counts)
    columns = [Column("Operator", "name"), *numbers("Nodes")]
    rows = [[name, f"{count:,}"] for name, count in ordered]
    return Table(title, columns, rows, note, relative([count for _, count in ordered]))


def _commonest_first(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda item: -item[1])


def _shape(shape: Sequence[int | str | None] | None) -> str:
    if shape is None:
        return "unknown"
    return " x ".join("?" if size is None else str(size) for size in shape) or "scalar"
