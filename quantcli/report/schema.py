"""Derive the report's JSON Schema from the record's types, so that the two cannot drift.

After changing the record: python -m quantcli.report.schema > quantcli/report/schema.json
"""

import inspect
import json
import re
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from quantcli.record import FORMAT_VERSION, Report

Schema = dict[str, Any]

# A measurement that is NaN or infinite is written as null.
_SCALARS: dict[object, Schema] = {
    Any: {},
    NoneType: {"type": "null"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": ["number", "null"]},
    str: {"type": "string"},
}
# A field's comment is on the lines above it or at the end of its own.
_FIELD = re.compile(r"((?:^ +# .*\n)*)^ +(\w+): [^#\n]*(?:# (.*))?", re.MULTILINE)


def build() -> Schema:
    definitions: dict[str, Schema] = {}
    report = _object(Report, definitions)
    report["properties"]["format_version"] = {"const": FORMAT_VERSION}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "quantcli report",
        **report,
        "$defs": dict(sorted(definitions.items())),
    }


def _object(kind: Any, definitions: dict[str, Schema]) -> Schema:
    properties = {name: _schema(hint, definitions) for name, hint in get_type_hints(kind).items()}
    for above, name, beside in _FIELD.findall(inspect.getsource(kind)):
        if name in properties and (
            comment := " ".join(f"{above.replace('#', '')} {beside}".split())
        ):
            properties[name] = {"description": comment, **properties[name]}
    return {
        **({"description": inspect.cleandoc(kind.__doc__)} if kind.__doc__ else {}),
        "type": "object",
        "required": [name for name in properties if name in kind.__required_keys__],
        "properties": properties,
    }


def _schema(kind: Any, definitions: dict[str, Schema]) -> Schema:
    origin, arguments = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        definitions[kind.__name__] = _object(kind, definitions)
        return {"$ref": f"#/$defs/{kind.__name__}"}
    if origin is Literal:
        return {"enum": list(arguments)}
    if origin is list:
        return {"type": "array", "items": _schema(arguments[0], definitions)}
    if origin is dict:
        return {"type": "object", "additionalProperties": _schema(arguments[1], definitions)}
    if set(arguments) == {float, NoneType}:
        return _SCALARS[float]
    if origin in (Union, UnionType):
        return {"anyOf": [_schema(argument, definitions) for argument in arguments]}
    return _SCALARS[kind]


if __name__ == "__main__":
    print(json.dumps(build(), indent=2))
