"""How every view spells numbers and names."""

import math
import re
import shlex
from collections.abc import Sequence

from quantcli.report_types import TaskPart

MOST_NAMED = 3  # of a list, in a sentence


def printable(text: object) -> str:
    """`text` with control and direction characters shown as escapes rather than obeyed."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shorten(text: str, limit: int) -> str:
    """Cut from the middle, since names that share a start differ at their end."""
    keep = (limit - 3) // 2
    return text if len(text) <= limit else f"{text[:keep]}...{text[-keep:]}"


def number(value: float | None, spec: str = ".4g", unit: str = "") -> str:
    return "n/a" if value is None or math.isnan(value) else f"{value:{spec}}{unit}"


def decibels(value: float | None) -> str:
    return number(value, ".1f", " dB")


def percent(value: float | None) -> str:
    return number(value, ".2f", "%")


def score(value: float | None) -> str:
    """Rounded down, so that nothing short of 100 or of a threshold reads as reaching it."""
    return "n/a" if value is None else f"{math.floor(value * 100 + 1e-6) / 100:g}%"


def interval(low: float | None, high: float | None) -> str:
    return f"{score(low)} to {score(high)}"


def ratio(value: float) -> str:
    return number(value, ".2f", "x")


def milliseconds(value: float) -> str:
    return number(value, ",.0f" if value >= 100 else ".3g", " ms")


def size(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            decimals = 2 if count < 10 * scale else 1
            return f"{count / scale:.{decimals}f} {unit}"
    return f"{count} B"


def counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}{'es' if noun.endswith('ch') else 's'}"


def first_few(items: Sequence[str]) -> str:
    named = ", ".join(items[:MOST_NAMED])
    others = len(items) - MOST_NAMED
    return f"{named} and {others:,} more" if others > 0 else named


def part_name(part: TaskPart) -> str:
    """Such as "channels 5 to 55 of output0"."""
    channels = sorted(part["channels"] or [])
    if not channels:
        return part["output"]
    if len(channels) == 1:
        return f"channel {channels[0]} of {part['output']}"
    if channels[-1] - channels[0] == len(channels) - 1:
        return f"channels {channels[0]} to {channels[-1]} of {part['output']}"
    return f"channels {first_few([str(index) for index in channels])} of {part['output']}"


def exclude_flag(name: str) -> str:
    """The flag that leaves exactly this layer in float, ready to paste into a shell."""
    # re.escape would leave control characters raw; their Python escapes are valid in a pattern.
    pattern = "".join(re.escape(c) if c.isprintable() else printable(c) for c in name)
    return "--exclude " + shlex.quote(f"^{pattern}$")
