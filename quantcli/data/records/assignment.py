"""Decide which of a table's columns fill which input, or say why that is not clear."""

import re
from collections.abc import Sequence

from quantcli.data.conform import describe_ports, listed
from quantcli.data.reading import Reading
from quantcli.data.records.cells import are_numbers
from quantcli.data.records.delimited import Delimited
from quantcli.data.records.record import Cells, Records, column_names
from quantcli.data.texts.columns import ID_NAME, LABEL_NAME, find_column, normal
from quantcli.errors import InputError
from quantcli.graph.signature import Port


def assign_columns(
    source: Records, head: Sequence[Cells], reading: Reading
) -> dict[str, list[str]]:
    """By --column, in the inputs' order; or else by the inputs' names, and the rest by position."""
    ports = reading.ports
    names = column_names(head)
    if reading.config.column:
        asked = [name for text in reading.config.column for name in _asked(text, names, source)]
        columns = _in_order(asked, ports, head, source)
    else:
        columns = named_columns(head, ports)
        if rest := [port for port in ports if port.name not in columns]:
            taken = {name for own in columns.values() for name in own}
            free = [name for name in names if name not in taken]
            if len(rest) > 1 and not all(map(_is_unnamed, free)):
                raise _unfilled(source, rest, f"no column has such a name, of {listed(names, 20)}")
            columns |= _in_order(_features(free, rest, head, source, reading), rest, head, source)
    used = [name for port in ports for name in columns[port.name]]
    unused = [name for name in names if name not in used]
    others = f" Passed over {listed(map(repr, unused))}." if unused else ""
    reading.notes.append(f"{source.path}: read column(s) {listed(map(repr, used))}.{others}")
    if isinstance(source, Delimited):
        reading.warnings += source.table.doubts
    return columns


def named_columns(head: Sequence[Cells], ports: Sequence[Port]) -> dict[str, list[str]]:
    """For each input that has one, the column of its name that holds the whole of it."""
    # Converters replace the characters that an input's name may not have.
    names = {_plain(name): name for name in column_names(head)}
    columns = {}
    for port in ports:
        name = port.name if port.name in names.values() else names.get(_plain(port.name))
        if name is None:
            continue
        suits = port.dtype == object or are_numbers([row.get(name) for row in head])
        if suits and (_holds_lists(name, head) or _width(port) == 1):
            columns[port.name] = [name]
    return columns


def _features(
    names: Sequence[str],
    ports: Sequence[Port],
    head: Sequence[Cells],
    source: Records,
    reading: Reading,
) -> list[str]:
    """The columns of numbers, less any that count the rows or hold the answer."""
    takes_strings = any(port.dtype == object for port in ports)
    numeric = [n for n in names if takes_strings or are_numbers([row.get(n) for row in head])]
    features = [name for name in numeric if not _is_key(name, head)]
    if lists := [name for name in features if _holds_lists(name, head)]:
        return lists
    if len(features) < len(numeric) == sum(_width(port) or 0 for port in ports):
        keys = listed(repr(name) for name in numeric if name not in features)
        reading.warnings.append(
            f"{source.path}: {keys} may be a row's id or label, and was read as a feature, since "
            f"the model takes {len(numeric)}. Give --column to choose or confirm the columns."
        )
        return numeric
    return features


def _in_order(
    names: Sequence[str], ports: Sequence[Port], head: Sequence[Cells], source: Records
) -> dict[str, list[str]]:
    if len(names) == len(ports) and all(_holds_lists(name, head) for name in names):
        widths = [1] * len(ports)
    elif any(len(port.shape or ()) > 2 or _holds_lists(n, head) for port in ports for n in names):
        raise _unfilled(source, ports, "it has no one column of lists for each")
    else:
        widths = [_width(port) or len(names) for port in ports]
    if not names or sum(widths) != len(names):
        found = f"{len(names)} column(s) of numbers were found"
        raise _unfilled(source, ports, f"{found}: {listed(names, 20)}" if names else found)
    rest = iter(names)
    return {
        port.name: [next(rest) for _ in range(n)] for port, n in zip(ports, widths, strict=True)
    }


def _asked(text: str, names: Sequence[str], source: Records) -> Sequence[str]:
    """One column, or those from FIRST:LAST."""
    ends = [text] if text in names else text.split(":", 1)
    places = [find_column(source.path, end, names, len(names)) for end in ends]
    return names[places[0] : places[-1] + 1]


def _width(port: Port) -> int | None:
    """How many values a sample gives it."""
    shape = port.shape or ()
    if len(shape) > 2:
        return None
    if shape and isinstance(shape[-1], int):
        return shape[-1]
    return 1 if len(shape) < 2 else None


def _is_key(name: str, head: Sequence[Cells]) -> bool:
    if ID_NAME.fullmatch(name) or LABEL_NAME.fullmatch(normal(name)):
        return True
    cells = [str(row.get(name)) for row in head]
    counts = ([str(n) for n in range(first, first + len(head))] for first in (0, 1))
    return name == "#1" and len(head) > 2 and cells in counts


def _holds_lists(name: str, head: Sequence[Cells]) -> bool:
    return any(isinstance(row.get(name), list) for row in head)


def _is_unnamed(name: str) -> bool:
    return name.removeprefix("#").isdecimal()


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _unfilled(source: Records, ports: Sequence[Port], cause: str) -> InputError:
    return InputError(
        f"{source.path}: cannot fill the model's input {describe_ports(ports)}: {cause}. Choose "
        "the columns with --column NAME or --column FIRST:LAST, in the model's order."
    )
