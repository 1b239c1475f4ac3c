"""Tables of how far the outputs are from the float model's, and of the layers to blame."""

from itertools import groupby

from quantcli.report import text
from quantcli.report.tables.table import Column, Table, numbers, relative
from quantcli.report_types import Report, TaskPart, is_float_layer

_RANKED = 10
_GRAPH = Column("Graph", "name")
_EXCLUDE = Column("To leave it in float", "flag")


def parts(report: Report) -> Table:
    """With only one part, the headline has said it all."""
    columns = [
        Column("Verdict", "tag"),
        Column("Score", "number"),
        Column("Measure"),
        *numbers("95% interval", "Good from"),
        Column("Output", "name"),
    ]
    listed = report["task"].get("parts", []) if "task" in report else []
    rows = [
        [*cells, text.first_few([text.part_name(part) for part in alike])]
        for cells, alike in groupby(listed, key=_part_cells)
    ]
    note = "Every output is judged, and the worst part gives the verdict."
    return Table("Parts", columns, rows if len(rows) > 1 else [], note)


def _part_cells(part: TaskPart) -> list[str]:
    """They are equal for the outputs that one measure reads together."""
    return [
        part["verdict"],
        text.score(part["score"]),
        part["measure"],
        "" if part["score"] is None else text.interval(part["low"], part["high"]),
        text.score(part["good"]),
    ]


def outputs(report: Report) -> Table:
    columns = [Column("Output", "name"), *numbers("SQNR", "Cosine", "Largest error", "Agreement")]
    errors = report["quality"]["outputs"] if "quality" in report else {}
    rows = []
    for name, error in sorted(errors.items(), key=lambda item: item[1]["sqnr"]):
        rows.append(
            [
                name,
                text.decibels(error["sqnr"]),
                text.number(error["cosine"], ".5f"),
                text.number(error["max_error"]),
                "" if error["agreement"] is None else text.percent(error["agreement"]),
            ]
        )
        for part in error.get("parts", []):
            rows.append([name + part["label"], text.decibels(part["sqnr"]), "", "", ""])
    note = "Error against the reference model. Each 6 dB of SQNR halves it."
    return Table("Outputs", columns, rows, note).without_empty_columns()


def not_compared(report: Report) -> Table:
    reasons = report["quality"]["not_compared"] if "quality" in report else {}
    return Table("Not compared", [Column("Output", "name"), Column("Why")], list(reasons.items()))


def sensitive_layers(report: Report) -> Table:
    ranked = [
        layer
        for layer in report.get("layers", [])
        if "error_share" in layer and not is_float_layer(layer)
    ]
    worst = sorted(ranked, key=lambda layer: -layer["error_share"])[:_RANKED]
    columns = [
        Column("Layer", "name"),
        _GRAPH,
        Column("Precision", "tag"),
        *numbers("Parameters", "SQNR alone", "Share of error"),
        _EXCLUDE,
    ]
    rows = [
        [
            layer["name"],
            layer.get("graph", ""),
            layer["precision"],
            f"{layer['parameters']:,}",
            text.decibels(layer["sensitivity"]) if "sensitivity" in layer else "",
            f"{layer['error_share']:.1%}",
            text.exclude_flag(layer["name"]),
        ]
        for layer in worst
    ]
    whole = "its own graph's" if any("graph" in layer for layer in worst) else "the task's"
    note = (
        f"Each layer's estimated share of {whole} error. Exclude from the top: removing half of "
        "the error gains about 3 dB."
    )
    bars = relative([layer["error_share"] for layer in worst])
    return Table("Sensitive layers", columns, rows, note, bars).without_empty_columns()


def layer_errors(report: Report) -> Table:
    worst = sorted(report.get("layer_errors", []), key=lambda x: -x["added_noise"])[:_RANKED]
    quantized = {
        (layer.get("graph"), layer["name"])
        for layer in report.get("layers", [])
        if not is_float_layer(layer)
    }
    columns = [
        Column("Node", "name"),
        _GRAPH,
        Column("Op", "name"),
        *numbers("SQNR in", "SQNR out"),
        _EXCLUDE,
    ]
    rows = []
    for error in worst:
        can_exclude = (error.get("graph"), error["name"]) in quantized
        rows.append(
            [
                error["name"],
                error.get("graph", ""),
                error["op"],
                "exact" if error["input_sqnr"] is None else text.decibels(error["input_sqnr"]),
                text.decibels(error["sqnr"]),
                text.exclude_flag(error["name"]) if can_exclude else "",
            ]
        )
    note = "Tensors that both models compute, by the noise that each node adds."
    bars = relative([error["added_noise"] for error in worst])
    return Table("Where error enters", columns, rows, note, bars).without_empty_columns()
