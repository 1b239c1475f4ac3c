"""The frontier as an SVG plot. It holds only numbers, so it needs no escaping."""

from collections.abc import Sequence

from quantcli.report_types import FrontierPoint

_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _MARGIN = 640, 240, 64, 40, 14


def frontier_plot(points: Sequence[FrontierPoint]) -> str:
    by_speed = all(point["speedup"] for point in points)
    xs = [(point["speedup"] or 0) if by_speed else point["bytes"] / 1e6 for point in points]
    ys = [point["score"] for point in points]

    def place(values: Sequence[float], start: float, end: float) -> list[float]:
        low, span = min(values), (max(values) - min(values)) or 1
        return [round(start + (value - low) / span * (end - start), 1) for value in values]

    across = place(xs, _LEFT + _MARGIN, _WIDTH - 2 * _MARGIN)
    up = place(ys, _HEIGHT - _BOTTOM - _MARGIN, _MARGIN)
    line = " ".join(f"{x},{y}" for x, y in zip(across, up, strict=True))
    parts = [
        f'<path class="axes" d="M{_LEFT} 0V{_HEIGHT - _BOTTOM}H{_WIDTH}"/>',
        f'<polyline points="{line}"/>',
    ]
    for point, x, y in zip(points, across, up, strict=True):
        kind = "chosen" if point["chosen"] else "measured" if point["measured"] else "predicted"
        parts.append(f'<circle class="{kind}" cx="{x}" cy="{y}" r="5"/>')
    for pick in (min, max):
        x = across[xs.index(pick(xs))]
        parts.append(f'<text x="{x}" y="{_HEIGHT - _BOTTOM + 16}">{pick(xs):.3g}</text>')
        parts.append(
            f'<text x="{_LEFT // 2}" y="{up[ys.index(pick(ys))] + 4}">{pick(ys):.2f}%</text>'
        )
    title = "predicted speedup" if by_speed else "predicted size, MB"
    parts.append(f'<text x="{(_WIDTH + _LEFT) // 2}" y="{_HEIGHT - 6}">{title}</text>')
    label = f'role="img" aria-label="Score against {title}"'
    return (
        f'<svg class="plot panel" viewBox="0 0 {_WIDTH} {_HEIGHT}" {label}>{"".join(parts)}</svg>'
    )
