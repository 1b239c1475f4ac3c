"""Tell a report that an earlier run wrote from a file of the user's own."""

import re
from pathlib import Path

_HEAD_BYTES = 32_000
_BEGINNINGS = {
    ".json": re.compile(rb'\{\s*"format_version":\s*\d+,\s*"command"'),
    ".html": re.compile(rb"<!doctype html>.*?(<title>|content=\")quantcli", re.DOTALL),
    ".md": re.compile(rb"### (\S+ )?quantcli \w+:"),
}


def is_report(path: Path) -> bool:
    beginning = _BEGINNINGS.get(path.suffix.lower())
    if beginning is None:
        return False
    try:
        with path.open("rb") as file:
            return beginning.match(file.read(_HEAD_BYTES)) is not None
    except OSError:
        return False
