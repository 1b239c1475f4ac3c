"""Derive the report's JSON Schema from the record's types, so that the two cannot drift.

After changing the record: python -m quantcli.report.schema > quantcli/report/schema.json
"""

import inspect
import json
import re
from typing import Any

import msgspec

from quantcli import report_types

# A field's comment is on the lines above it or at the end of its own.
_FIELD = re.compile(r"((?:^ +# .*\n)*)^ +(\w+): [^#\n]*(?:# (.*))?", re.MULTILINE)


def build() -> dict[str, Any]:
    # A measurement that is NaN or infinite is written as null.
    text = json.dumps(msgspec.json.schema(report_types.Report)["$defs"], sort_keys=True)
    definitions = json.loads(text.replace('"type": "number"', '"type": ["number", "null"]'))
    for kind, schema in definitions.items():
        for above, name, beside in _FIELD.findall(inspect.getsource(getattr(report_types, kind))):
            words = above.replace("#", "").split() + beside.split()
            if words:
                schema["properties"][name]["description"] = " ".join(words)
    report = definitions.pop("Report") | {"title": "quantcli report"}
    report["properties"]["format_version"] = {"const": report_types.FORMAT_VERSION}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **report,
        "$defs": definitions,
    }


if __name__ == "__main__":
    print(json.dumps(build(), indent=2))
