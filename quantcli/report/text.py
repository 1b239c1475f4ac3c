"""How every view spells numbers and names."""

import math
import re
import shlex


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


def milliseconds(value: float) -> str:
    return number(value, ",.0f" if value >= 100 else ".3g", " ms")


def size(count: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= scale:
            return f"{count / scale:.{2 if count < 10 * scale else 1}f} {unit}"
    return f"{count} B"


def counted(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith("ch") else "s"
    return f"{count:,} {noun}{ending}"


def exclude_flag(name: str) -> str:
    """The flag that leaves exactly this layer in float, ready to paste into a shell."""
    # re.escape would leave control characters raw; their Python escapes are valid in a pattern.
    pattern = "".join(re.escape(c) if c.isprintable() else printable(c) for c in name)
    return "--exclude " + shlex.quote(f"^{pattern}$")
