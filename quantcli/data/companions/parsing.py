"""From a file beside a model to a typed value, or to the one error for a bad file."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from quantcli.errors import InputError, first_line
from quantcli.files import read_text, refuse_lfs_pointer

Settings = TypeVar("Settings", bound=msgspec.Struct)


def unusable(path: object, cause: str) -> InputError:
    return InputError(f"{path}: {cause}. Replace it with the one that came with the model.")


def text_of(path: Path) -> str:
    try:
        text = read_text(path)
    except OSError as error:
        raise InputError(
            f"{path}: cannot be read ({error.strerror}). Check its permissions."
        ) from error
    except ValueError as error:
        raise unusable(path, f"is not text ({first_line(error)})") from error
    refuse_lfs_pointer(path, text[:40].encode(errors="replace"))
    return text


def object_in(path: Path) -> dict[str, Any]:
    # Python's parser, because transformers writes NaN and Infinity, which strict ones refuse.
    text = text_of(path)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise unusable(path, f"is not a JSON object ({first_line(error)})") from error
    if not isinstance(content, dict):
        raise unusable(path, "is not a JSON object")
    return content


def given(content: object) -> dict[str, Any]:
    """An object's keys that are set: transformers writes null for the others."""
    if not isinstance(content, Mapping):
        return {}
    return {key: value for key, value in content.items() if value is not None}


def typed(content: Mapping[str, Any], kind: type[Settings], path: object) -> Settings:
    try:
        return msgspec.convert(given(content), kind, strict=False)
    except msgspec.ValidationError as error:
        raise unusable(path, f"has a setting that cannot be used ({first_line(error)})") from error


def typed_where_valid(content: Mapping[str, Any], kind: type[Settings]) -> Settings:
    """A key of the wrong type is left at its default. Every field of `kind` must have one."""
    valid = {}
    for key in kind.__struct_fields__:
        with suppress(KeyError, msgspec.ValidationError):
            msgspec.convert({key: content[key]}, kind, strict=False)
            valid[key] = content[key]
    return msgspec.convert(valid, kind, strict=False)
