"""Read settings from a TOML file."""

import glob
import tomllib
from dataclasses import fields
from pathlib import Path
from typing import Any

from quantcli.config.values import convert, suggestion
from quantcli.errors import InputError
from quantcli.files import read_text

_SOURCES = ("data", "eval_data")
_PATHS = ("calibration", "labels", "loader", "metric", "preprocessor", "tokenizer")
_FLAGS_ONLY = ("model", "output", "json", "quiet", "config", "runs", "warmup")


def read_settings(path: Path, kind: Any) -> dict[str, Any]:
    """The file's settings as fields of the dataclass `kind`, with paths taken from its folder."""
    types = {field.name: field.type for field in fields(kind)}
    settings: dict[str, Any] = {}
    for key, value in _parse(path).items():
        name = key.replace("-", "_")
        if name not in types:
            raise InputError(f"{path}: unknown key {key!r}.{_hint(key, value, list(types))}")
        if name in settings:
            raise InputError(f"{path}: {key!r} is set twice, with dashes and underscores.")
        try:
            settings[name] = _anchor(name, convert(value, types[name], name, key), path.parent)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    return settings


def _parse(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except OSError as error:
        raise InputError(f"{path}: cannot read ({error.strerror}). Check --config.") from None
    except (ValueError, RecursionError) as error:
        hint = " Put regular expressions in 'single quotes'." if "'\\'" in str(error) else ""
        raise InputError(f"{path}: is not valid TOML: {error}.{hint}") from None


def _hint(key: str, value: object, names: list[str]) -> str:
    if key in _FLAGS_ONLY:
        return " Give it on the command line."
    if isinstance(value, dict) and not suggestion(key, ["rules", "shape", "range"]):
        return f" Settings go at the top of the file, not under [{key}]."
    flags = [name.replace("_", "-") for name in names]
    return suggestion(key.replace("_", "-"), flags) or " Keys are named as the flags in --help-all."


def _anchor(name: str, value: Any, folder: Path) -> Any:
    if name in _SOURCES:
        return tuple(_anchor_source(source, folder) for source in value)
    if name in ("report", "custom_ops"):
        return tuple(_join(folder, item) for item in value)
    return _join(folder, value) if name in _PATHS else value


def _anchor_source(source: str, folder: Path) -> str:
    if source == "-":
        return source
    if glob.escape(source) != source and not (folder / source).exists():
        folder = Path(glob.escape(str(folder)))  # the folder's own name is not a pattern
    return _join(folder, source)


def _join(folder: Path, path: str) -> str:
    # No shell expands a ~ here. An empty path stays empty, to be refused as such.
    return path and str(folder / (Path(path).expanduser() if path.startswith("~/") else path))
