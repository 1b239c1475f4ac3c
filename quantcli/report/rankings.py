"""The tables that tell a user which layer to exclude."""

from quantcli.record import Report
from quantcli.report import text
from quantcli.report.tables import Column, Table, is_float, numbers, relative

_RANKED = 10
_EXCLUDE = Column("To leave it in float", "flag")


def sensitive_layers(report: Report) -> Table:
    measured = [layer for layer in report.get("layers", []) if layer.get("sensitivity") is not None]
    measured.sort(key=lambda layer: layer["sensitivity"])
    # Layers' rounding errors are nearly independent, so their energies add. A float layer has none.
    noises = [0 if is_float(x) else 10 ** (-x["sensitivity"] / 10) for x in measured]
    total = sum(noises) or 1
    columns = [
        Column("Layer", "name"),
        Column("Precision", "tag"),
        *numbers("Parameters", "SQNR alone", "Share of error"),
        _EXCLUDE,
    ]
    # What can still be excluded comes first, however many worse layers are in float already.
    worst = sorted(zip(measured, noises, strict=True), key=lambda x: is_float(x[0]))[:_RANKED]
    rows = [
        [
            layer["name"],
            layer["precision"],
            f"{layer['parameters']:,}",
            text.decibels(layer["sensitivity"]),
            "" if is_float(layer) else f"{noise / total:.1%}",
            "" if is_float(layer) else text.exclude_flag(layer["name"]),
        ]
        for layer, noise in worst
    ]
    note = (
        "The outputs' SQNR with only this layer quantized. Exclude from the top: removing half of "
        "the error gains about 3 dB."
    )
    return Table("Sensitive layers", columns, rows, note, relative([noise for _, noise in worst]))


def layer_errors(report: Report) -> Table:
    worst = report.get("layer_errors", [])[:_RANKED]
    quantized = {layer["name"] for layer in report.get("layers", []) if not is_float(layer)}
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
