"""Choose the report files of a run, and write them."""

from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path

from quantcli.config import Config
from quantcli.errors import InputError
from quantcli.files import atomic_write, fitted_name
from quantcli.report_types import Report

# Each module has `render(report) -> str`, and is imported only when its view is asked for.
_VIEWS = {".json": "json_view", ".html": "html_view", ".md": "markdown_view"}
_DEFAULT_NAMES = {"quantize": "report", "calibrate": "calibration", "merge": "calibration"}


def report_paths(
    config: Config, output: Path | None, command: str, is_folder: bool = False
) -> list[Path]:
    """The files that `--report` names, or else a JSON and an HTML file beside the output."""
    paths = [Path(name) for name in config.report]
    for path in paths:
        _view(path)
    if paths or output is None:
        return paths
    kind = _DEFAULT_NAMES.get(command, "report")
    stem = output.name if is_folder else output.stem
    return [output.parent / fitted_name(stem, f".{kind}.{end}") for end in ("json", "html")]


def write_reports(report: Report, paths: Iterable[Path], samples: Sequence[object] = ()) -> None:
    """`samples` are the user's data, so they go in the HTML alone and never in the record."""
    for path in paths:
        view = _view(path)
        render = import_module(f"quantcli.report.{view}").render
        text = render(report, samples) if view == "html_view" else render(report)
        with atomic_write(path) as file:
            file.write(text.encode("utf-8", "backslashreplace"))


def _view(path: Path) -> str:
    if path.suffix.lower() not in _VIEWS:
        raise InputError(f"{path}: is not a kind of report. End its name in .json, .html or .md.")
    return _VIEWS[path.suffix.lower()]
