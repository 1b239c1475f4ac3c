"""The record as one HTML page that needs no network."""

import base64
import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from quantcli.config import Config
from quantcli.evaluation.views import ShownSample
from quantcli.report import frontier, gallery, json_view, summary, text
from quantcli.report.figures import figures
from quantcli.report.plot import frontier_plot
from quantcli.report.tables import contents, errors, search, timing
from quantcli.report.tables.table import Table
from quantcli.report_types import Report, falls_back_to_float, is_float_layer

_TEMPLATES = Path(__file__).with_name("templates")
_SCRIPTS = ("page.js", "layers.js", "histogram.js", "tensors.js")
_LONGEST_READERS = 120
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
    other = "Other" if report["command"] == "compare" else "Quantized"
    frontiers = [
        (search.choices(points), Markup(frontier_plot(points)))
        for points in frontier.by_graph(report)
    ]
    return environment.get_template("report.html").render(
        report=report,
        figures=list(figures(report)),
        parts=errors.parts(report),
        cards=[gallery.card(sample, other) for sample in samples],
        frontiers=frontiers,
        text=text,
        summary=summary,
        is_float=is_float_layer,
        falls_back_to_float=falls_back_to_float,
        results=list(filter(None, _results(report))),
        appendices=list(filter(None, _appendices(report))),
        layers_at_first=_LAYERS_AT_FIRST,
        tensor_numbers={name: number for number, name in enumerate(report.get("tensors", {}))},
        tensor_data=_script_data(_tensors(report)),
        settings=_settings(report),
        style=Markup((_TEMPLATES / "report.css").read_text(encoding="utf-8")),
        script=Markup(script),
        # The page's policy lets this one script run, and nothing be fetched.
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _results(report: Report) -> Iterator[Table]:
    yield timing.latency(report)
    yield from timing.operator_times(report)
    yield from contents.structure(report)
    yield errors.outputs(report)
    yield errors.not_compared(report)
    yield errors.sensitive_layers(report)
    yield errors.layer_errors(report)
    yield contents.float_weights(report)
    yield search.steps(report)


def _appendices(report: Report) -> Iterator[Table]:
    yield contents.shapes(report)
    yield contents.skipped(report)
    yield contents.kernels(report)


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
    cards = []
    for name, tensor in report.get("tensors", {}).items():
        feeds = text.shorten(", ".join(readers[name]), _LONGEST_READERS)
        card = {**tensor, "name": name, "feeds": feeds}
        cards.append({key: _visible(value) for key, value in card.items()})
    return cards


def _script_data(value: object) -> Markup:
    """With no `<` left in it, JSON cannot end its script element or open a comment there."""
    return Markup(json_view.compact(value).replace("<", "\\u003c"))
