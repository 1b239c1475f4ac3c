"""The record as one HTML page that needs no network."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from quantcli.config import Config
from quantcli.evaluation.views import ShownSample, data_url
from quantcli.report import json_view, summary, tables, text
from quantcli.report.plot import frontier_plot
from quantcli.report_types import Report, falls_back_to_float, is_float_layer

_TEMPLATES = Path(__file__).with_name("templates")
_SCRIPTS = ("page.js", "layers.js", "histogram.js", "tensors.js")
_LAYERS_AT_FIRST = 20  # laying out thousands of rows takes a browser seconds


def render(report: Report, samples: Sequence[ShownSample] = ()) -> str:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    script = "\n".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in _SCRIPTS)
    before = [
        tables.latency(report),
        *tables.operator_times(report),
        *tables.structure(report),
        tables.outputs(report),
        tables.not_compared(report),
        tables.sensitive_layers(report),
        tables.layer_errors(report),
        tables.steps(report),
    ]
    after = [tables.shapes(report), tables.skipped(report), tables.kernels(report)]
    return environment.get_template("report.html").render(
        report=report,
        samples=samples,
        frontier=(frontier := tables.frontier(report)),
        plot=Markup(frontier_plot(report["frontier"])) if frontier else "",
        data_url=data_url,
        text=text,
        summary=summary,
        is_float=is_float_layer,
        falls_back_to_float=falls_back_to_float,
        tables_before=list(filter(None, before)),
        tables_after=list(filter(None, after)),
        layers_at_first=_LAYERS_AT_FIRST,
        tensor_numbers={name: number for number, name in enumerate(report.get("tensors", {}))},
        tensor_data=_script_data(_tensors(report)),
        settings=_settings(report),
        style=Markup((_TEMPLATES / "report.css").read_text(encoding="utf-8")),
        script=Markup(script),
        # The page's policy lets this one script run, and nothing be fetched.
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _settings(report: Report) -> dict[str, list[tuple[str, str]]]:
    """The user's choices apart from the defaults, each as a TOML key and a JSON value."""
    defaults = Config().settings()
    groups: dict[str, list[tuple[str, str]]] = {"Given": [], "Defaults": []}
    for name, value in report["settings"].items():
        if value not in (None, [], {}):
            group = "Defaults" if value == defaults.get(name) else "Given"
            groups[group].append((name.replace("_", "-"), json_view.compact(value)))
    return groups


def _visible(value: object) -> object:
    is_raw_text = isinstance(value, str) and not isinstance(value, Markup)
    return text.printable(value) if is_raw_text else value


def _tensors(report: Report) -> list[dict[str, object]]:
    """What the cards show. Exporters number their tensors, so each also names its layers."""
    readers = defaultdict(list)
    for layer in report.get("layers", []):
        readers[layer["input"]].append(layer["name"])
    cards = [
        {**tensor, "name": name, "feeds": text.shorten(", ".join(readers[name]), 120)}
        for name, tensor in report.get("tensors", {}).items()
    ]
    return [{key: _visible(value) for key, value in card.items()} for card in cards]


def _script_data(value: object) -> Markup:
    """With no `<` left in it, JSON cannot end its script element or open a comment there."""
    return Markup(json_view.compact(value).replace("<", "\\u003c"))
