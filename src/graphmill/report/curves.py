"""The learning curves of a running job. They are redrawn so often that a plotting library would slow it."""

from typing import Any

from graphmill.report.pages import as_address

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 380, 210, 56, 364, 30, 174


def curve(title: str, values: list[float], marked: int) -> str:
    """Draw a curve as a data: URL. Epochs count from 1, and `marked` gets a dot."""
    low, high = min(values), max(values)
    across = [LEFT + (RIGHT - LEFT) * i / max(1, len(values) - 1) for i in range(len(values))]
    down = [BOTTOM - (BOTTOM - TOP) * (value - low) / (high - low or 1) for value in values]
    points = list(zip(across, down, strict=True))
    labels = [
        (LEFT, 18, "start", title),
        (LEFT - 6, BOTTOM + 4, "end", f"{low:.3g}"),
        (LEFT - 6, TOP + 4, "end", f"{high:.3g}" if high > low else ""),
        (LEFT, BOTTOM + 20, "middle", "1"),
        ((LEFT + RIGHT) / 2, BOTTOM + 20, "middle", "epoch"),
        (RIGHT, BOTTOM + 20, "middle", str(len(values))),
    ]
    drawn = [*points[: -1 : 1 + len(points) // WIDTH], points[-1]]  # no more than there are pixels
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in drawn)
    x, y = points[marked - 1]
    text = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>'
        f'<path d="M{LEFT} {TOP}V{BOTTOM}H{RIGHT}" fill="none" stroke="#999"/>'
        f'<polyline points="{line}" fill="none" stroke="#1f6feb" stroke-width="2"/>'
        f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="#d1242f"/>'
        + "".join(
            f'<text x="{x}" y="{y}" text-anchor="{end}">{words}</text>'
            for x, y, end, words in labels
        )
        + "</svg>"
    )
    return as_address(text)


def learning_curves(losses: list[float], scores: list[Any], marked: int) -> dict[str, str]:
    """Draw the loss and, if there is one, the validation score, with a dot at the epoch `marked`."""
    series = {"training loss": losses, "validation score": scores}
    return {name: curve(name, each, marked) for name, each in series.items() if None not in each}
