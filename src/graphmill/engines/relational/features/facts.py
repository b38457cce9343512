"""Describes a feature as a plain record that a model keeps. Importing this loads no kernel.

A feature follows a route from the example's own row, computes a formula for each row that it reaches,
and takes a statistic of those values over a window.
"""

from typing import Any, Literal, NamedTuple, TypeAlias

from graphmill.sampling.temporal.facts import ViewFacts, blocks_of, with_columns

Formula: TypeAlias = tuple[Any, ...]
"""An operation and its arguments, such as ("*", ("number", (), "price"), ("value", 2))."""

ALL_ROWS = -(2**40)
LABELS = "(labels)"
"""The entity's earlier labels are read like a table of this name, with the column `label`."""

Statistic = Literal[
    "count", "sum", "mean", "spread", "trend", "least", "most", "last", "newest", "oldest"
]
"""`trend` is the slope for each day. `newest` and `oldest` are the days since such a row became known."""


class Step(NamedTuple):
    """One step along a link of `table`.

    join    to the row that the link leads to
    newest  to the newest of the rows that link here
    list    to all the rows that link here. A route has at most two of these, and they come last.
    """

    kind: Literal["join", "newest", "list"]
    table: str
    link: str


class Window(NamedTuple):
    """Each end is so many milliseconds before the example's time or, if negative, so many rows."""

    start: int
    end: int = 0


class History(NamedTuple):
    """The rows that a route reaches, in the order in which they became known."""

    route: tuple[Step, ...] = ()
    gate: tuple[str, int] | None = None
    """If this is set, a row becomes known only so long after that date or, under "", its own time."""
    block: int = 1 << 20
    """Of a longer list, only the newest one to two blocks of this many rows are read."""
    edges: str = ""
    """This table may join the rows to each other, so that formulas can read their neighborhoods."""


class Feature(NamedTuple):
    name: str
    column: str
    """It comes from this `table.column`, by which its importance is added up."""
    history: History
    formula: Formula
    statistic: (
        Statistic | Literal["distinct", "decayed", "length", "value", "derived", "sampled"]
    ) = "value"
    """`length` counts a whole list, however long. `value` is for a route without a list.

    `decayed` sums all the rows, and each counts for half as much whenever the window's span has passed.

    A `derived` formula reads earlier features by name. A `sampled` one is a column of the sampler's block.
    """
    window: Window = Window(ALL_ROWS)

    @property
    def link(self) -> str:
        """Name the last link of its route as `table.column`. The example's own row has none."""
        route = self.history.route
        return f"{route[-1].table}.{route[-1].link}" if route else ""


def _tuples(stored: Any) -> Any:
    return tuple(map(_tuples, stored)) if isinstance(stored, list | tuple) else stored


def feature_from(stored: Any) -> Feature:
    """Return a feature that JSON has turned into lists."""
    name, column, (route, *rest), formula, statistic, window = _tuples(stored)
    history = History(tuple(Step(*each) for each in route), *rest)
    return Feature(name, column, history, formula, statistic, Window(*window))


def sampled_features(view: ViewFacts, vectors_only: bool) -> list[Feature]:
    """List the columns of the sampler's first block as features."""
    features = []
    for span, columns in with_columns(blocks_of(view)[0].spans):
        history = History((Step("join", *span.link.split(".", 1)),) if span.link else ())
        column = f"{span.table}.{span.column or '(count)'}"
        for at in range(span.width if span.kind == "vector" or not vectors_only else 0):
            name = f"{column}[{at}]" + (f" through {span.link}" if span.link else "")
            features.append(
                Feature(name, column, history, ("block", columns.start + at), "sampled")
            )
    return features


def leaves(formula: Formula, *operations: str) -> list[Formula]:
    """List the parts of a formula that are one of some operations."""
    if formula[:1] and formula[0] in operations:
        return [formula]
    inner = (each for each in formula[1:] if isinstance(each, tuple))
    return [leaf for each in inner for leaf in leaves(each, *operations)]


def with_inputs(features: list[Feature], names: set[str]) -> list[Feature]:
    """Keep the named features, and those that they are derived from."""
    names = set(names)
    for each in reversed(features):
        if each.name in names and each.statistic == "derived":
            names |= {name for _, name in leaves(each.formula, "feature")}
    return [each for each in features if each.name in names]
