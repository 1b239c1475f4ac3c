"""The record as one HTML page that needs no network."""

import base64
import hashlib
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from quantcli.record import Report, TensorInfo
from quantcli.report import json_view, tables, text, verdict

_TEMPLATES = Path(__file__).with_name("templates")


def render(report: Report) -> str:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = (_TEMPLATES / "report.js").read_text(encoding="utf-8")
    before = [
        tables.latency(report),
        *tables.operator_times(report),
        *tables.structure(report),
        tables.outputs(report),
        tables.not_compared(report),
        tables.steps(report),
        tables.sensitive_layers(report),
        tables.layer_errors(report),
    ]
    after = [tables.shapes(report), tables.skipped(report), tables.kernels(report)]
    tensors = report.get("tensors", {})
    return environment.get_template("report.html").render(
        report=report,
        text=text,
        verdict=verdict,
        is_float=tables.is_float,
        tables_before=list(filter(None, before)),
        tables_after=list(filter(None, after)),
        tensor_numbers={name: number for number, name in enumerate(tensors)},
        tensor_data=_script_data([_tensor(name, tensor) for name, tensor in tensors.items()]),
        settings=[
            (name.replace("_", "-"), json_view.compact(value))
            for name, value in report["settings"].items()
            if value not in (None, [], {})
        ],
        style=Markup((_TEMPLATES / "report.css").read_text(encoding="utf-8")),
        script=Markup(script),
        # The page's policy lets this one script run, and nothing be fetched.
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _visible(value: object) -> object:
    is_raw_text = isinstance(value, str) and not isinstance(value, Markup)
    return text.printable(value) if is_raw_text else value


def _tensor(name: str, tensor: TensorInfo) -> dict[str, object]:
    shown = {**tensor, "name": text.printable(name)}
    if "rescaled_from" in tensor:
        shown["rescaled_from"] = text.printable(tensor["rescaled_from"])
    return shown


def _script_data(value: object) -> Markup:
    """With no `<` left in it, JSON cannot end its script element or open a comment there."""
    return Markup(json_view.compact(value).replace("<", "\\u003c"))
