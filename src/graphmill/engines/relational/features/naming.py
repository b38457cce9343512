"""Collects features under names that a person can read, such as `sum of orders.amount in the last 30d`."""

from graphmill.engines.relational.features.facts import (
    ALL_ROWS,
    LABELS,
    Feature,
    Formula,
    History,
    Window,
)
from graphmill.graph.snapshot import DAY

EVER = Window(ALL_ROWS)
_UNITS = {"d": DAY, "h": DAY // 24, "min": 60_000, "s": 1000}
_PHRASES = {
    "least": "least {}",
    "most": "most {}",
    "last": "last {}",
    "distinct": "distinct {}",
    "decayed": "{}",
    "length": "count of {}",
    "newest": "days since the last of {}",
    "oldest": "days since the first of {}",
}
_OF_FLAGS = {"sum": "count of {}", "mean": "share of {}", "last": "whether the last has {}"}


def span_text(span: int) -> str:
    unit = next((name for name, size in _UNITS.items() if not span % size or span > 9 * size), "s")
    return f"{span / _UNITS[unit]:.0f}{unit}"


def window_text(window: Window) -> str:
    if window == EVER:
        return ""
    if window.start < 0:
        return f" in the last {-window.start} rows"
    if window.end:
        return f" from {span_text(window.start)} to {span_text(window.end)} ago"
    return f" in the last {span_text(window.start)}"


class Catalogue:
    """Keeps each feature once. Two different features never share a name."""

    def __init__(self) -> None:
        self._by_content: dict[object, Feature] = {}
        self._names: set[str] = set()

    @property
    def features(self) -> list[Feature]:
        return list(self._by_content.values())

    def add(self, feature: Feature) -> Formula:
        """Add a feature, and return the formula by which a derived one reads it."""
        if feature[2:] not in self._by_content:
            name, copy = feature.name, 1
            while name in self._names:
                copy += 1
                name = f"{feature.name} ({copy})"
            self._names.add(name)
            self._by_content[feature[2:]] = feature._replace(name=name)
        return "feature", self._by_content[feature[2:]].name

    def derive(self, name: str, column: str, history: History, formula: Formula) -> Formula:
        """Add a formula of earlier features. `history` only says by which link it is reached."""
        if formula[0] == "feature":
            return formula
        route = tuple(step._replace(kind="join") for step in history.route[-1:])
        return self.add(Feature(name, column, History(route), formula, "derived"))

    def summarize(
        self,
        history: History,
        title: str,
        column: str,
        formula: Formula,
        statistic: str,
        window: Window,
    ) -> Formula:
        """Add a statistic of some values, which are called `title`."""
        phrase = (
            _OF_FLAGS.get(statistic) if formula[0] in ("is", "shape") else _PHRASES.get(statistic)
        )
        is_named = title.startswith(f"{statistic}(")  # as an aggregate in SQL is
        name = title if is_named else (phrase or f"{statistic} of {{}}").format(title)
        is_decayed = statistic == "decayed"
        name += (
            f" with a half-life of {span_text(window.start)}" if is_decayed else window_text(window)
        )
        return self.add(Feature(name, column, history, formula, statistic, window))  # type: ignore[arg-type]


def route_text(history: History, ambiguous: set[str]) -> str:
    """Name the rows at a route's end. A table is given with its link if that is `ambiguous`."""
    text, via_link = "", False
    for kind, table, link in history.route:
        rows = "earlier labels" if table == LABELS else table
        if kind == "join":
            text = f"{text}.{link}" if text else link
        else:
            rows += f"[{link}]" if table in ambiguous else ""
            rows = f"newest {rows}" if kind == "newest" else rows
            text = f"{text}{'.' if via_link else ' > '}{rows}" if text else rows
        via_link = kind == "join"
    return text
