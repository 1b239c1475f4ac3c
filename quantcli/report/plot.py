"""A frontier as an SVG plot. It holds only numbers and our own words, so it needs no escaping."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from quantcli.report import frontier
from quantcli.report_types import FrontierPoint

# Narrow enough that its text can be read on a phone.
_WIDTH = 400
_HEIGHT = 270
# The edges of the area inside the axes.
_LEFT = 76
_RIGHT = _WIDTH - 24
_TOP = 38
_BOTTOM = _HEIGHT - 46
_MOST_STEPS = 5
_LEGEND_SPACING = 90


@dataclass(frozen=True)
class _Axis:
    ticks: list[float]
    start: float  # in the picture, of the first tick
    end: float

    def place(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


def ticks(values: Sequence[float]) -> list[float]:
    """Round numbers that enclose the values, 1, 2 or 5 times a power of ten apart."""
    low = min(values)
    high = max(values)
    # Values that hardly differ must not be spread over the whole axis.
    least_step = max(high - low, abs(high) / 2000, 1e-6) / _MOST_STEPS
    power = 10 ** math.floor(math.log10(least_step))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least_step)
    last = math.ceil(round(high / step, 6))
    first = min(math.floor(round(low / step, 6)), last - 1)
    return [round(index * step, 9) for index in range(first, last + 1)]


def frontier_plot(points: Sequence[FrontierPoint]) -> str:
    if frontier.has_speed(points):
        costs = [point["speedup"] or 0 for point in points]
        title = "speedup over float"
        unit = "x"
    else:
        costs = [point["bytes"] / 1e6 for point in points]
        title = "size, MB"
        unit = ""
    scores = [point["score"] for point in points]
    across = _Axis(ticks(costs), _LEFT, _RIGHT)
    up = _Axis(ticks(scores), _BOTTOM, _TOP)
    places = list(zip(map(across.place, costs), map(up.place, scores), strict=True))
    kinds = [frontier.kind(point) for point in points]
    dots = sorted(zip(kinds, places, strict=True), reverse=True)  # the chosen one on top
    line = " ".join(f"{x},{y}" for x, y in places)
    shapes = [
        *_grid(across, up, unit),
        f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 10}">{title}</text>',
        f'<text transform="translate(16 {(_TOP + _BOTTOM) / 2}) rotate(-90)">score</text>',
        *_legend(kinds),
        f'<polyline points="{line}"/>',
        *(_dot(kind, x, y) for kind, (x, y) in dots),
    ]
    return (
        f'<svg class="plot panel" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        f'aria-label="Score against {title}">{"".join(shapes)}</svg>'
    )


def _grid(across: _Axis, up: _Axis, unit: str) -> Iterator[str]:
    for tick in across.ticks:
        x = across.place(tick)
        yield f'<path class="grid" d="M{x} {_TOP}V{_BOTTOM + 4}"/>'
        yield f'<text class="across" x="{x}" y="{_BOTTOM + 19}">{tick:g}{unit}</text>'
    for tick in up.ticks:
        y = up.place(tick)
        yield f'<path class="grid" d="M{_LEFT - 4} {y}H{_RIGHT}"/>'
        yield f'<text class="up" x="{_LEFT - 8}" y="{y + 4}">{tick:g}%</text>'


def _legend(kinds: Sequence[str]) -> Iterator[str]:
    for index, kind in enumerate(sorted(set(kinds))):
        x = _LEFT + index * _LEGEND_SPACING
        label = f'<text x="{x + 12}" y="22">{kind}</text>'
        yield f'<g class="legend">{_dot(kind, x, 18)}{label}</g>'


def _dot(kind: str, x: float, y: float) -> str:
    return f'<circle class="{kind}" cx="{x}" cy="{y}" r="4"/>'
