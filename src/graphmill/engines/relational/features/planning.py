"""Lists the features that are worth trying on a database. They read only what the model's view does."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphmill.engines.relational.features.facts import (
    Feature,
    Formula,
    History,
    Step,
    Window,
)
from graphmill.engines.relational.features.naming import EVER, Catalogue, route_text, span_text
from graphmill.engines.relational.features.neighborhoods import neighborhood_codes
from graphmill.engines.relational.features.reading import Reader
from graphmill.engines.relational.features.series import (
    EMPTY,
    MOST_JOINS,
    ONE,
    Cells,
    Series,
    ValueNames,
)
from graphmill.graph.snapshot import DAY, Snapshot
from graphmill.sampling.temporal.facts import ViewFacts, Visit

YEAR = 364 * DAY
"""A year earlier is a whole number of weeks earlier."""
OWN_VALUES, LIST_VALUES, UNTIMED_VALUES, RECORD_VALUES = (100, 16), (8, 6), (16, 16), (3, 0)
"""So many values of a category get features: in the table itself, and in those that it links to."""
LEAST_SHARE = 0.005
HALF_LIVES = 0.15, 0.5, 2, 8
SMALL_DEGREE, NEIGHBORHOODS, SAMPLED_ROWS = 8, 300, 100_000
"""With few edges for each row, so many of the commonest neighborhoods of each depth are counted."""
SHORT_BLOCK, LONG_LIST, MOST_FANOUT = 32, 4096, 64
"""A linked row's list that is longer than LONG_LIST on average is read only for its newest rows."""


@dataclass(frozen=True)
class Scale:
    """The spans of time that suit a question."""

    unit: int
    """This is the horizon, or else a span that suits the data."""
    extent: int
    """The history is this long."""
    slack: int = 0
    """Where rows have only a month or a year, a span is this much shorter, so that it ends between two."""

    def window(self, start: float, end: float = 0) -> Window:
        """Return the window between so many units ago."""
        return Window(*(max(0, int(each * self.unit) - self.slack) for each in (start, end)))

    def recent(self, *units: float) -> list[Window]:
        """Return the windows of so many units that are shorter than the history, and then all of it."""
        windows = (self.window(each) for each in units if each * self.unit < self.extent)
        return [*(each for each in windows if each.start), EVER]

    def half_lives(self, *units: float) -> list[Window]:
        return [Window(int(x * self.unit)) for x in units if x * self.unit < self.extent]

    @property
    def visit(self) -> int:
        """Rows within this span are one visit: those of one day, unless the horizon is short."""
        return DAY if self.unit >= 7 * DAY else 1


class Planner:
    """Adds to `catalogue` the features along each path of a view."""

    def __init__(
        self, snapshot: Snapshot, view: ViewFacts, scale: Scale, names: ValueNames
    ) -> None:
        self._snapshot, self._view, self.scale, self.cells = (
            snapshot,
            view,
            scale,
            Cells(view, names),
        )
        self.catalogue, self.encoders = Catalogue(), view["encoders"]
        pairs = Counter(
            (x, to) for x, table in snapshot.tables.items() for to in table["links"].values()
        )
        self._ambiguous = {name for (name, _), count in pairs.items() if count > 1}
        self.histories: list[History] = []
        """These are the lists with times that link to the example's own row, or to one that it links to."""

    def text(self, history: History) -> str:
        return route_text(history, self._ambiguous)

    def add_own_row(self, calendar: list[str]) -> None:
        """Add the cells of the example's own row and of those that it links to, and its time."""
        root, add = self._view["root"], self.catalogue.add
        table = root["table"]
        cells = list(self.cells.of(root, OWN_VALUES, 0))
        if self.encoders[table]["timed"]:
            cells.append(Series("age in days", f"{table}.(age)", ("days", ())))
        for title, column, formula, _ in (each for each in cells if each.formula[0] != "codes"):
            route, at = list[Step](), table
            for link in formula[1]:
                route.append(Step("join", at, link))
                at = self._snapshot.tables[at]["links"][link]
            add(Feature(title, column, History(tuple(route)), (formula[0], (), *formula[2:])))
        for part in calendar:
            add(Feature(part, f"{table}.(time)", History(), ("clock", part)))
        if "periods" in self._view:
            add(Feature("period", f"{table}.(period)", History(), ("period",)))

    def _mean_length(self, visit: Visit) -> float:
        facts = self._snapshot.lists(visit["table"], visit["link"]).facts
        return facts["entries"] / max(1, facts["lists"])

    def _lists(self, visit: Visit, joins: int) -> Iterator[tuple[tuple[Step, ...], Visit]]:
        """Yield each list that links to a row, or to one that is so many `joins` from it, with its route."""
        for step in visit["next"]:
            if step["kind"] in ("mean", "branch"):
                yield (Step("list", step["table"], step["link"]),), step
            elif step["kind"] == "join" and joins:
                first = Step("join", visit["table"], step["link"])
                yield from (((first, *route), x) for route, x in self._lists(step, joins - 1))

    def add_histories(self) -> None:
        """Add the summaries of the rows one link away, and then those of the rows two away."""
        firsts = list(self._lists(self._view["root"], MOST_JOINS))
        for route, visit in firsts:
            if len(route) > 1 and self._mean_length(visit) > LONG_LIST:
                self._track_record(History(route, block=SHORT_BLOCK), visit)
            else:
                self._history(History(route), visit, len(route) <= 2)
                self._neighborhoods(route, visit)
        for route, visit in firsts:
            is_short = len(route) == 1 or self._mean_length(visit) <= MOST_FANOUT
            for onward, second in self._lists(visit, 1) if len(route) <= 2 else ():
                if len(onward) > 1 and self.encoders[visit["table"]]["timed"]:
                    newest = *route[:-1], route[-1]._replace(kind="newest")
                    self._track_record(History((*newest, *onward), block=SHORT_BLOCK), second)
                elif len(onward) == 1 and is_short and self._mean_length(second) <= MOST_FANOUT:
                    self._history(History((*route, *onward)), second, False)

    def _series(
        self, history: History, visit: Visit, values: tuple[int, int]
    ) -> Iterator[tuple[History, Series]]:
        """Yield each of a list's series. One that is filled in later has a history of its own."""
        for series in self.cells.of(
            visit, values, LEAST_SHARE if self.encoders[visit["table"]]["timed"] else 1e-4
        ):
            if not series.gate or history.block > SHORT_BLOCK:
                title = f"{self.text(history)}.{series.title}"
                yield history._replace(gate=series.gate), series._replace(title=title)

    def _track_record(self, history: History, visit: Visit) -> None:
        """Summarize the newest rows of a list that many examples share, which may be very long."""
        rows = self.text(history), f"{visit['table']}.(count)", ONE
        summarize, windows = self.catalogue.summarize, [Window(-4), Window(-SHORT_BLOCK)]
        summarize(history, *rows, "length", EVER)
        for window in windows if self.encoders[visit["table"]]["timed"] else ():
            summarize(history, *rows, "oldest", window)
        for _, series in self._series(history, visit, RECORD_VALUES):
            for window in windows if series.formula[0] != "codes" else ():
                summarize(history, *series[:3], "mean", window)

    def _neighborhoods(self, route: tuple[Step, ...], visit: Visit) -> None:
        """Count the rows of each common neighborhood, if a table of edges makes a small graph of them."""
        table, tables = visit["table"], self._snapshot.tables
        for edges in dict.fromkeys(
            step["table"] for step in visit["next"] if step["kind"] != "join"
        ):
            is_graph = [*tables[edges]["links"].values()] == [table, table] and edges != table
            is_small = tables[edges]["rows"] <= SMALL_DEGREE * tables[table]["rows"] // 2
            if not (is_graph and is_small) or tables[edges]["timed"] or tables[table]["timed"]:
                continue
            history, count = History(route, edges=edges), tables[table]["rows"]
            rows = np.arange(0, count, 1 + count // SAMPLED_ROWS, dtype=np.int32)
            reader = Reader(self._snapshot, self._view, [history], SAMPLED_ROWS << 10)
            for depth, found in enumerate(neighborhood_codes(reader, table, edges, rows), 1):
                codes, counts = np.unique(found, return_counts=True)
                commonest = np.argsort(-counts, kind="stable")[
                    : min(NEIGHBORHOODS, (counts >= 5).sum())
                ]
                for rank, code in enumerate(codes[commonest].tolist(), 1):
                    title = f"{self.text(history)} with neighborhood {rank} of depth {depth}"
                    series = Series(title, f"{edges}.(neighborhood)", ("shape", depth, code))
                    self.catalogue.summarize(history, *series[:3], "sum", EVER)

    def _wanted(self, timed: bool, in_full: bool) -> dict[str, dict[str, list[Window]]]:
        """Return, for each kind of series, the windows of each statistic."""
        recent, few = self.scale.recent, [Window(-3), Window(-10)]
        if not timed:
            numbers = {each: [EVER] for each in ("sum", "mean", "spread", "least", "most")}
            flags = {"sum": [EVER], "mean": [EVER]}
            return {
                "value": {"count": [EVER]},
                "number": numbers,
                "is": flags,
                "codes": {"distinct": [EVER]},
            }
        if not in_full:
            return {
                "value": {"count": recent(1, 4), "newest": [EVER]},
                "number": {"sum": recent(4)[:1], "mean": [few[0], *recent(4)]}
                | {"most": [EVER], "last": [EVER]},
                "is": {"sum": recent(4)[:1], "mean": [few[0], EVER]},
                "codes": {"distinct": [EVER]},
            }
        numbers = {"sum": recent(1, 4, 16), "mean": [*few, *recent(4, 16)], "last": [EVER]}
        numbers["decayed"] = self.scale.half_lives(2)
        numbers |= {each: recent(4) for each in ("spread", "least", "most")} | {
            "trend": recent(16)[:1]
        }
        return {
            "value": {"count": recent(0.25, 1, 2, 4, 16), "newest": [EVER], "oldest": [*few, EVER]}
            | {"decayed": self.scale.half_lives(*HALF_LIVES)},
            "number": numbers,
            "is": {"sum": recent(1, 4), "mean": [Window(-10), *recent(16)], "last": [EVER]},
            "codes": {"distinct": recent(1, 4)},
        }

    def _history(self, history: History, visit: Visit, in_full: bool) -> None:
        """The cells of linked rows get fewer statistics than the list's own."""
        timed = self.encoders[visit["table"]]["timed"]
        rows = Series(self.text(history), f"{visit['table']}.(count)", ONE)
        found = self._series(history, visit, LIST_VALUES if timed else UNTIMED_VALUES)
        for own, series in [(history, rows), *found]:
            kind, is_linked = series.formula[0], series is not rows and series.formula[1]
            wanted = self._wanted(timed, in_full and not is_linked)[
                "number" if kind == "days" else kind
            ]
            if (
                kind == "days" and not is_linked
            ):  # a date is read when it comes, so it gives the wait
                title = series.title.replace("days since ", "days until ")
                series = series._replace(title=title, formula=("-", ("days", ()), series.formula))
                wanted = {"count": self.scale.recent(1, 4), "mean": [EVER], "last": [EVER]}
            for statistic, windows in wanted.items():
                for window in windows:
                    self.catalogue.summarize(own, *series[:3], statistic, window)
        if timed and in_full:
            self.histories.append(history)
            self.add_rhythm(history, rows)

    def add_rhythm(self, history: History, rows: Series) -> None:
        """Add how often and how regularly the visits come, and how overdue the next one is."""
        summarize, derive, column = self.catalogue.summarize, self.catalogue.derive, rows.column
        visits, what = (
            ("gap", self.scale.visit),
            "days with" if self.scale.visit == DAY else "times of",
        )
        gaps = f"days between {rows.title}", column, ("if", visits, visits, EMPTY)
        counts = [
            summarize(history, f"{what} {rows.title}", column, visits, "count", window)
            for window in self.scale.recent(0.25, 1, 2, 4, 16)
        ]
        self.decayed_visits(history, rows)
        for statistic in ("spread", "most", "last"):
            summarize(history, *gaps, statistic, EVER)
        gap, newest = (
            summarize(history, *gaps, "mean", EVER),
            summarize(history, *rows[:3], "newest", EVER),
        )
        derive(f"how overdue {rows.title} are", column, history, ("/", newest, gap))
        title = f"{what} {rows.title} for each {span_text(self.scale.unit)}"
        derive(title, column, history, ("/", counts[-1], self.exposure(history, rows)))

    def decayed_visits(self, history: History, rows: Series) -> list[Formula]:
        what = "days with" if self.scale.visit == DAY else "times of"
        begins = "if", ("null", ("gap", self.scale.visit)), EMPTY, ONE
        series, windows = (
            (f"{what} {rows.title}", rows.column, begins),
            self.scale.half_lives(*HALF_LIVES),
        )
        return [self.catalogue.summarize(history, *series, "decayed", each) for each in windows]

    def exposure(self, history: History, rows: Series) -> Formula:
        """Return how many units have passed since the first row, plus a little for those just begun."""
        oldest = self.catalogue.summarize(history, *rows[:3], "oldest", EVER)
        return "+", ("*", oldest, ("value", DAY / self.scale.unit)), ("value", 0.25)
