"""Turn what a flag, a TOML file or a caller gives into the type that a setting declares."""

import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import MISSING, fields, is_dataclass
from numbers import Integral, Real
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from quantcli.errors import InputError

# How a flag spells a pair: the separator, and an example for messages.
_PAIRS = {
    "shard": ("/", "1/4"),
    "image_size": ("[xX]", "224x224"),
    "range": ("[:,]", "0:255"),
    "pixel_range": ("[:,]", "0:255"),
}
_FIVE_BITS = re.compile(r"(i?q|u?int)5(_\w+)?|5(-?bits?)?", re.IGNORECASE)


def convert_fields(settings: Any, prefix: str) -> None:
    """Convert, in place, every field of a frozen dataclass that is being built."""
    for field in fields(settings):
        label = prefix + field.name.replace("_", "-")
        value = convert(getattr(settings, field.name), field.type, field.name, label)
        object.__setattr__(settings, field.name, value)


def convert(value: Any, kind: Any, name: str, label: str) -> Any:
    """`value` as a `kind`, for the setting `name`. Messages call the setting `label`."""
    origin = get_origin(kind)
    arguments = get_args(kind)
    if type(None) in arguments:
        return None if value is None else convert(value, arguments[0], name, label)
    if origin is Annotated:
        value = convert(value, arguments[0], name, label)
        try:
            msgspec.convert(value, kind)
        except msgspec.ValidationError:
            raise InputError(
                f"{label}: must be {arguments[1].description}, not {value!r}."
            ) from None
        return value
    if origin is Literal:
        return _choice(value, arguments, label)
    if origin is Sequence:
        if name in ("mean", "std") and isinstance(value, str):
            value = value.replace(",", " ").split()
        return tuple(convert(item, arguments[0], name, label) for item in _items(value))
    if origin is Mapping:
        return {
            _text(key, label): convert(item, arguments[1], name, f"{label} {key}")
            for key, item in _named_items(value, name, label)
        }
    if origin is tuple:
        return tuple(convert(item, arguments[0], name, label) for item in _pair(value, name, label))
    if is_dataclass(kind):
        return _table(value, kind, label)
    if kind is bool:
        if not isinstance(value, bool):
            raise InputError(f"{label}: expected true or false, not {value!r}.")
        return value
    if name == "shape" and isinstance(value, list | tuple | int):
        return "x".join(map(str, _items(value)))
    return _text(value, label) if kind is str else _number(value, kind, label)


def suggestion(word: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or nothing if none is near."""
    from difflib import get_close_matches  # only errors need it, and --help must start quickly

    near = get_close_matches(str(word).lower(), list(known), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""


def _choice(value: object, choices: tuple[str, ...], label: str) -> str:
    if isinstance(value, str) and value in choices:
        return value
    if "q4_1" in choices and _FIVE_BITS.fullmatch(str(value)):
        raise InputError(
            f"{label}: there is no {value}, because ONNX Runtime has no 5-bit kernel: the values "
            "would be stored in 8 bits and save nothing. Use q4_1 or int4 for size (with --data, "
            "int4 keeps the most sensitive layers in 8 bits), or q8_0 for accuracy."
        )
    raise InputError(
        f"{label}: {value!r} is not one of {', '.join(choices)}.{suggestion(value, choices)}"
    )


def _text(value: object, label: str) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str):
        raise InputError(f"{label}: expected text, not {value!r}. Put it in quotes.")
    return value


def _number(value: Any, kind: Any, label: str) -> int | float:
    expected = "a whole number" if kind is int else "a finite number"
    accepted = (str, Integral if kind is int else Real)
    try:
        if isinstance(value, accepted) and not isinstance(value, bool):
            number = kind(value)
            if math.isfinite(number):
                return number
    except (ValueError, OverflowError):
        pass
    raise InputError(f"{label}: expected {expected}, not {value!r}.")


def _items(value: Any) -> list[Any]:
    if value is None:
        return []
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return [value]
    # A set's order changes from run to run, and reports must not.
    return sorted(value, key=str) if isinstance(value, Set) else list(value)


def _named_items(value: Any, name: str, label: str) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return value.items()
    named: dict[str, str] = {}
    for item in _items(value):
        key, _, rest = _text(item, label).rpartition("=")
        if not key:
            example = "0:255" if name == "range" else "1x3x224x224"
            raise InputError(f"{label}: {item!r} names no input. Write it as NAME={example}.")
        if named.setdefault(key, rest) != rest:
            raise InputError(f"{label}: the input {key!r} is given twice. Give it once.")
    return named.items()


def _pair(value: Any, name: str, label: str) -> list[Any]:
    separator, example = _PAIRS[name]
    items = re.split(separator, value) if isinstance(value, str) else _items(value)
    if name == "image_size" and len(items) == 1:
        items *= 2
    if len(items) != 2:
        raise InputError(f"{label}: expected two numbers, such as {example}, not {value!r}.")
    return items


def _table(value: object, kind: Any, label: str) -> object:
    if isinstance(value, kind):
        return value
    label = label.removeprefix("--")
    known = [field.name for field in fields(kind)]
    if not isinstance(value, Mapping):
        raise InputError(f"{label}: expected a table of {', '.join(known)}, not {value!r}.")
    for key in value:
        if key not in known:
            hint = suggestion(key, known) or (
                f" The keys are {', '.join(known)}. In TOML, other settings go above the first "
                f"[[{label}]]."
            )
            raise InputError(f"{label}: unknown key {key!r}.{hint}")
    for field in fields(kind):
        if field.default is MISSING and field.name not in value:
            raise InputError(f"{label}: {dict(value)!r} has no {field.name}. Add one.")
    return kind(**value)


def parse_shape(name: str, text: str) -> list[tuple[int, int]]:
    """The least and the greatest size of each axis."""
    ranges = []
    for part in re.split("[x,]", text.lower()) if text.strip() else []:
        match = re.fullmatch(r"\s*([0-9]{1,12})(?::([0-9]{1,12}))?\s*", part)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise InputError(
                f"--shape {name}={text}: {part!r} is not a size or a rising range. Write it as "
                "in 1x3x224x224 or 1x8:128."
            )
        ranges.append((int(match[1]), int(match[2] or match[1])))
    return ranges
