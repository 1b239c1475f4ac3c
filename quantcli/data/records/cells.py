"""Read a table's cell as a number."""

import math
import re
from collections.abc import Sequence

from quantcli.data.records.record import Cells

_WORDS = {"true": 1, "false": 0} | dict.fromkeys(("", "na", "n/a", "null", "none", "?"), math.nan)
# "1,234" could be either, and so shows nothing.
_SHOWS_DECIMAL_COMMA = re.compile(r"[-+]?(\d+,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+)(e[-+]?\d+)?", re.I)


def has_decimal_commas(head: Sequence[Cells]) -> bool:
    cells = (cell for row in head for cell in row.values() if isinstance(cell, str))
    return any(map(_SHOWS_DECIMAL_COMMA.fullmatch, cells))


def number_in(cell: object, *, decimal_commas: bool) -> float:
    """A missing value is NaN. Raises ValueError for a cell that is no plain number."""
    if isinstance(cell, int | float):
        return cell
    text = "" if cell is None else str(cell).strip().lower().replace("\N{MINUS SIGN}", "-")
    if text in _WORDS:
        return _WORDS[text]
    if decimal_commas and "." in text:
        raise ValueError("other numbers have a decimal comma")
    if re.fullmatch(r"[-+]?\d{1,19}", text):
        return int(text)  # exactly, which a float may not hold
    try:
        return float(text.replace(",", ".") if decimal_commas else text)
    except ValueError:
        raise ValueError("it is not a plain number") from None


def are_numbers(cells: Sequence[object]) -> bool:
    """Mostly, of those that are filled. A list counts for its numbers, and "5%" for a bad one."""
    filled = [cell for cell in cells if cell is not None and cell != ""]
    return 2 * sum(map(_looks_numeric, filled)) > len(filled)


def _looks_numeric(cell: object) -> bool:
    while isinstance(cell, list) and cell:
        cell = cell[0]
    text = str(cell).strip().lower()
    return text in _WORDS or bool(
        re.fullmatch(r"\W*(\d[\d.,' \xa0]*(e[-+]?\d+)?|nan|inf)\W*", text)
    )
