"""Draws the report's plots as SVG text with matplotlib, moving its cache folder if that is not writable."""

import logging
import warnings
from collections.abc import Callable, Iterator
from importlib import import_module
from io import StringIO
from typing import Any

from graphmill.assessment.facts import title_of
from graphmill.blending.facts import MODEL
from graphmill.runtime.user_folders import redirect_if_unwritable
from graphmill.store.artifacts import Facts

BLUE, RED, GREY = "#1f6feb", "#d1242f", "#888888"
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "graphmill",
    "text.parse_math": False,  # so that a user's text stays text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
Draw = Callable[[Any], None]


def _curve(values: list[float], marked: int) -> Draw:
    def draw(axes: Any) -> None:
        axes.plot(range(1, len(values) + 1), values, color=BLUE)
        if marked:
            axes.plot([marked], [values[marked - 1]], "o", color=RED)
        axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
        axes.set_xlabel("epoch")

    return draw


def _confusion(classes: list[str], counts: list[list[int]]) -> Draw:
    def draw(axes: Any) -> None:
        shares = [[each / max(1, sum(row)) for each in row] for row in counts]
        axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1)
        for y, row in enumerate(counts):
            for x, count in (each for each in enumerate(row) if each[1]):
                color = "white" if shares[y][x] > 0.6 else "black"
                size = 9 if len(row) < 6 else 6
                middle = x + 0.5, y + 0.5
                axes.text(*middle, f"{count:,}", ha="center", va="center", color=color, size=size)
        escaped = [repr(name)[1:-1] for name in classes]
        names = [name if len(name) <= 11 else name[:10] + "…" for name in escaped]
        places = [at + 0.5 for at in range(len(names))]
        axes.set_xticks(places, names, rotation=45, ha="right", size=7)
        axes.set_yticks(places, names, size=7)
        axes.set(xlabel="prediction", ylabel="label")
        axes.invert_yaxis()
        axes.figure.subplots_adjust(left=0.26, bottom=0.28)

    return draw


def _precision_recall(curves: dict[str, list[list[float]]]) -> Draw:
    def draw(axes: Any) -> None:
        for (name, points), color in zip(curves.items(), (BLUE, GREY, "#bf8700"), strict=False):
            label = "the model" if name == MODEL else title_of(name)
            axes.plot(*zip(*points, strict=True), color=color, label=label)
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
        axes.legend(loc="lower left", fontsize=8)

    return draw


def _against_diagonal(points: list[list[float]], style: str, x: str, y: str) -> Draw:
    def draw(axes: Any) -> None:
        ends = [min(map(min, points)), max(map(max, points))]
        axes.plot(ends, ends, "--", color=GREY, linewidth=1)
        axes.plot(*zip(*points, strict=True), style, color=BLUE, markersize=4)
        axes.set(xlabel=x, ylabel=y)

    return draw


def _drawings(epochs: list[Facts], best: int, diagnosis: Facts) -> Iterator[tuple[str, Draw]]:
    for title, name in (("training loss", "loss"), ("validation score", "valid_score")):
        if None not in (values := [each[name] for each in epochs]) and len(values) > 1:
            yield title, _curve(values, best)
    if found := diagnosis.get("confusion"):
        yield "confusion", _confusion(found["classes"], found["counts"])
    if found := diagnosis.get("precision_recall"):
        yield "precision and recall", _precision_recall(found)
    if found := diagnosis.get("reliability"):
        yield "calibration", _against_diagonal(found, "o-", "predicted probability", "true rate")
    if found := diagnosis.get("scatter"):
        yield "predictions and labels", _against_diagonal(found, ".", "label", "prediction")


def load_matplotlib() -> None:
    redirect_if_unwritable("MPLCONFIGDIR", "~/.cache/matplotlib")
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)
    import_module("matplotlib.figure")


def as_svg(title: str, draw: Draw) -> str:
    load_matplotlib()
    from matplotlib import style
    from matplotlib.figure import Figure

    # A glyph that matplotlib's font lacks is still drawn by the browser.
    with style.context(_STYLE, after_reset=True), warnings.catch_warnings(action="ignore"):
        figure, text = Figure((3.7, 3)), StringIO()
        figure.subplots_adjust(left=0.18, right=0.96, bottom=0.16, top=0.9)
        axes = figure.add_subplot()
        axes.set_title(title, loc="left", y=1)
        axes.locator_params(nbins=5)
        draw(axes)
        no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(text, format="svg", metadata=no_metadata)
    return text.getvalue()


def draw_plots(epochs: list[Facts], best: int, diagnosis: Facts) -> dict[str, str]:
    return {title: as_svg(title, draw) for title, draw in _drawings(epochs, best, diagnosis)}
