"""Draws simple line charts as SVG. They are redrawn so often that a plotting library would slow a job."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from graphmill.report.pages import as_address

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 380, 230, 56, 364, 50, 194
_PENS = ("#1f6feb", "none"), ("#57606a", "5 4"), ("#bf8700", "2 3")
"""Each series has a color and a pattern of dashes."""


def chart(
    title: str,
    series: Mapping[str, Sequence[Any]],
    ends: tuple[str, str],
    axis: str,
    marked: int = 0,
) -> str:
    """Draw series of one length as a data: URL. The first gets a dot at `marked`, which counts from 1."""
    values = [value for each in series.values() for value in each if value is not None] or [0]
    low, high, count = min(values), max(values), max(map(len, series.values()))
    labels = [
        (LEFT, 18, "start", "black", title),
        (LEFT - 6, BOTTOM + 4, "end", "black", f"{low:.3g}"),
        (LEFT - 6, TOP + 4, "end", "black", f"{high:.3g}" if high > low else ""),
        (LEFT, BOTTOM + 20, "start", "black", ends[0]),
        ((LEFT + RIGHT) / 2, BOTTOM + 20, "middle", "black", axis),
        (RIGHT, BOTTOM + 20, "end", "black", ends[1]),
    ]
    shapes = [f'<path d="M{LEFT} {TOP}V{BOTTOM}H{RIGHT}" fill="none" stroke="#999"/>']
    for at, ((name, own), (color, dashes)) in enumerate(zip(series.items(), _PENS, strict=False)):
        points = [
            (
                LEFT + (RIGHT - LEFT) * i / max(1, count - 1),
                BOTTOM - (BOTTOM - TOP) * (value - low) / (high - low or 1),
            )
            for i, value in enumerate(own)
            if value is not None
        ]
        drawn = [*points[: -1 : 1 + len(points) // WIDTH], *points[-1:]]  # no more than the pixels
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in drawn)
        pen = f'stroke="{color}" stroke-width="2" stroke-dasharray="{dashes}"'
        shapes.append(f'<polyline points="{line}" fill="none" {pen}/>')
        dots = [points[marked - 1]] if marked else points[-1:]
        shapes += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.5" fill="{color}"/>' for x, y in dots]
        labels += [(LEFT + 100 * at, 36, "start", color, name)] * (len(series) > 1)
    shapes += (
        f'<text x="{x}" y="{y}" text-anchor="{end}" fill="{color}">{escape(words)}</text>'
        for x, y, end, color, words in labels
    )
    return as_address(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
        f"{''.join(shapes)}</svg>"
    )


def learning_curves(losses: list[float], scores: list[Any], marked: int) -> dict[str, str]:
    """Draw the loss and, if there is one, the validation score, with a dot at the epoch `marked`."""
    series, ends = {"training loss": losses, "validation score": scores}, ("1", str(len(losses)))
    return {x: chart(x, {x: y}, ends, "epoch", marked) for x, y in series.items() if None not in y}
