"""The record as strict JSON, laid out so that `grep` and `diff` work on it."""

import json
import os
from typing import Any

from quantcli.report_types import Report


def render(report: Report) -> str:
    """One line for each tensor, layer or setting. Python's own indenting is far slower."""
    entries = [f"  {compact(key)}: {_section(value)}" for key, value in report.items()]
    return "{\n" + ",\n".join(entries) + "\n}\n"


def compact(value: object) -> str:
    """JSON on one line, with null for NaN and the infinities, which JSON does not have."""
    try:
        return _ENCODER.encode(value)
    except ValueError:
        loose = json.dumps(value, default=_plain)
        return _ENCODER.encode(json.loads(loose, parse_constant=lambda _: None))


def _section(value: object) -> str:
    if isinstance(value, dict) and value:
        lines = [f"    {compact(key)}: {compact(item)}" for key, item in value.items()]
        return "{\n" + ",\n".join(lines) + "\n  }"
    if isinstance(value, list) and value:
        return "[\n" + ",\n".join(f"    {compact(item)}" for item in value) + "\n  ]"
    return compact(value)


def _plain(value: Any) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value.tolist()  # NumPy


_ENCODER = json.JSONEncoder(allow_nan=False, default=_plain)
