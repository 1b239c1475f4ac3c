"""The published schema and the docs' examples, for tests that hold the code to them."""

import json
import re
from pathlib import Path

from jsonschema import Draft202012Validator

ROOT = Path(__file__).parents[2]
SCHEMA = json.loads((ROOT / "quantcli/report/schema.json").read_text())


def valid_report(text):
    """Parse strict JSON, and raise unless it follows the schema."""
    report = json.loads(text, parse_constant=_refuse)
    Draft202012Validator(SCHEMA).validate(report)
    return report


def example(page, language):
    """The first block of code in `language` on a page of the docs."""
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    return re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]


def _refuse(constant):
    raise ValueError(f"{constant} is not JSON")
