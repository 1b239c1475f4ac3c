"""Recognise a language model's inputs by the names that exporters give them."""

import re
from collections.abc import Sequence
from typing import Literal, TypeAlias

from quantcli.graph.interface import Port

Role: TypeAlias = Literal["ids", "mask", "types", "positions", "cache", "use_cache"]

_ROLES: dict[Role, str] = {  # the first match wins
    "use_cache": r"use_(cache|past)",
    "mask": r"mask",
    "positions": r"position(s|_?ids?)?(:0)?$|^pos(_ids)?$",
    "types": r"type_?ids?|token_?types?|segment",
    "cache": r"^past(?!_(seq|time|observed|values$))|cache",
    "ids": r"input_?ids|word_ids|token|^ids$",
}


def role_of(port: Port) -> Role | None:
    for role, pattern in _ROLES.items():
        if re.search(pattern, port.name, re.IGNORECASE):
            integer = port.dtype is not None and port.dtype.kind in "iu"
            if role == "cache":  # an encoder's cache has the source's length, not the past's
                own = not integer and ".encoder." not in port.name and len(port.shape or ()) >= 3
                return role if own else None
            return role if integer or role in ("mask", "use_cache") else None
    return None


def ids_port(ports: Sequence[Port]) -> Port | None:
    """The input for token ids: by name, or else the only unexplained matrix of integers."""
    named = [port for port in ports if role_of(port) == "ids"]
    if named:
        return min(named, key=lambda port: port.name.startswith("decoder"))
    plain = [port for port in ports if role_of(port) is None]
    if len(plain) == 1 and plain[0].dtype in ("int32", "int64") and len(plain[0].shape or ()) == 2:
        return plain[0]
    return None


def past_axis(cache: Port) -> int | None:
    """The axis of a key/value cache that grows; None if the cache has a fixed size."""
    free = [(axis, str(d)) for axis, d in enumerate(cache.shape or ()) if not isinstance(d, int)]
    named = [axis for axis, symbol in free if re.search("past|seq|len", symbol, re.IGNORECASE)]
    others = [axis for axis, symbol in free if axis and "batch" not in symbol.lower()]
    return next(iter(named or others[-1:]), None)
