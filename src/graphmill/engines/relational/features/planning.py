"""Lists the features that are worth trying on a database. They read only what the model's view does."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from graphmill.engines.relational.features.facts import (
    Feature,
    Formula,
    History,
    Step,
    Window,
    leaves,
)
from graphmill.engines.relational.features.naming import EVER, Catalogue, route_text, span_text
from graphmill.graph.snapshot import DAY, Snapshot
from graphmill.sampling.temporal.facts import ViewFacts, Visit

ONE, EMPTY = ("value", 1), ("value", None)
YEAR = 364 * DAY
"""A year earlier is a whole number of weeks earlier."""
MOST_JOINS, COMMON_VALUES = 2, 8
SHORT_BLOCK, LONG_LIST, MOST_FANOUT = 32, 4096, 64
"""A linked row's list that is longer than LONG_LIST on average is read only for its newest rows."""
ValueNames = dict[tuple[str, str], dict[int, str]]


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

    @property
    def visit(self) -> int:
        """Rows within this span are one visit: those of one day, unless the horizon is short."""
        return DAY if self.unit >= 7 * DAY else 1


class Series(NamedTuple):
    """A value that each row has."""

    title: str
    column: str
    formula: Formula
    gate: tuple[str, int] | None = None


def _is_late(gate: tuple[str, int] | None) -> bool:
    return bool(gate and (gate[0] or gate[1]))


class Planner:
    """Adds to `catalogue` the features along each path of a view."""

    def __init__(
        self, snapshot: Snapshot, view: ViewFacts, scale: Scale, names: ValueNames
    ) -> None:
        self._snapshot, self._view, self.scale, self._names = snapshot, view, scale, names
        self.catalogue, self.encoders = Catalogue(), view["encoders"]
        pairs = Counter(
            (x, to) for x, table in snapshot.tables.items() for to in table["links"].values()
        )
        self._ambiguous = {name for (name, _), count in pairs.items() if count > 1}
        self.histories: list[History] = []
        """These are the lists with times that link to the example's own row, or to one that it links to."""

    def text(self, history: History) -> str:
        return route_text(history, self._ambiguous)

    def _gate(self, table: str, column: str) -> tuple[str, int] | None:
        gate = self.encoders[table].get("known_after", {}).get(column)
        return (gate[0], gate[1]) if gate and _is_late(gate) else None

    def readable(self, table: str, formula: Formula) -> bool:
        """Return whether a formula reads only columns that the view has, and none that come late."""
        encoder = self.encoders[table]
        known = {*encoder["numbers"], *encoder["categories"], *encoder["dates"]}
        known |= {step["link"] for step in self._joins_of(table)}
        cells = leaves(formula, "number", "is", "filled", "codes", "days")
        return all(each[2] in known and not self._gate(table, each[2]) for each in cells)

    def _joins_of(self, table: str) -> Iterator[Visit]:
        waiting = [self._view["root"]]
        while waiting:
            visit = waiting.pop()
            waiting += visit["next"]
            yield from (x for x in visit["next"] if x["kind"] == "join" and visit["table"] == table)

    def _cells(self, visit: Visit, links: tuple[str, ...], values: int) -> Iterator[Series]:
        """List a row's numbers, dates and commonest `values`, with those of the rows that it links to."""
        table, encoder, path = (
            visit["table"],
            self.encoders[visit["table"]],
            "".join(f"{x}." for x in links),
        )
        for name in encoder["numbers"]:
            yield Series(
                path + name, f"{table}.{name}", ("number", links, name), self._gate(table, name)
            )
        for name in encoder["dates"]:
            gate: tuple[str, int] | None = self._gate(table, name) or (name, 0)
            yield Series(f"days since {path}{name}", f"{table}.{name}", ("days", links, name), gate)
        if links and encoder["timed"]:
            yield Series(f"{path}age in days", f"{table}.(age)", ("days", links))
        for name, codes in encoder["categories"].items():
            known, gate = self._names.get((table, name), {}), self._gate(table, name)
            yield Series(path + name, f"{table}.{name}", ("codes", links, name), gate)
            for rank, code in enumerate(
                codes[: 1 if len(codes) == 2 and values > 8 else values], 1
            ):
                signed = code - (code >> 31 << 32)
                if code:
                    title = f"{path}{name} = {known.get(signed, f'(value {rank})')}"
                    yield Series(title, f"{table}.{name}", ("is", links, name, signed), gate)
        for step in (each for each in visit["next"] if each["kind"] == "join"):
            name, gate = step["link"], self._gate(table, step["link"])
            yield Series(path + name, f"{table}.{name}", ("codes", links, name), gate)
            if len(links) < MOST_JOINS:
                onward = self._cells(step, (*links, name), min(values, 16))
                yield from (each._replace(gate=gate) for each in onward)

    def add_own_row(self, calendar: list[str]) -> None:
        """Add the cells of the example's own row and of those that it links to, and its time."""
        root, add = self._view["root"], self.catalogue.add
        table = root["table"]
        cells = list(self._cells(root, (), 100))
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
        for route, visit in firsts:
            is_short = len(route) == 1 or self._mean_length(visit) <= MOST_FANOUT
            for onward, second in self._lists(visit, 1) if len(route) <= 2 else ():
                if len(onward) > 1 and self.encoders[visit["table"]]["timed"]:
                    newest = *route[:-1], route[-1]._replace(kind="newest")
                    self._track_record(History((*newest, *onward), block=SHORT_BLOCK), second)
                elif len(onward) == 1 and is_short and self._mean_length(second) <= MOST_FANOUT:
                    self._history(History((*route, *onward)), second, False)

    def _series(
        self, history: History, visit: Visit, values: int
    ) -> Iterator[tuple[History, Series]]:
        """Yield each of a list's series. One that is filled in later has a history of its own."""
        for series in self._cells(visit, (), values):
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
        for _, series in self._series(history, visit, COMMON_VALUES // 2):
            for window in windows if series.formula[0] != "codes" else ():
                summarize(history, *series[:3], "mean", window)

    def _history(self, history: History, visit: Visit, in_full: bool) -> None:
        timed, recent = self.encoders[visit["table"]]["timed"], self.scale.recent
        rows = Series(self.text(history), f"{visit['table']}.(count)", ONE)
        wanted: dict[str, dict[str, list[Window]]] = {
            "value": {"count": [EVER]},
            "number": {each: [EVER] for each in ("sum", "mean", "spread", "least", "most")},
            "is": {"sum": [EVER], "mean": [EVER]},
            "codes": {"distinct": [EVER]},
        }
        if timed and in_full:
            self.histories.append(history)
            wanted["value"] = {"count": recent(0.25, 1, 2, 4, 16), "newest": [EVER]}
            wanted["value"]["oldest"] = [Window(-3), Window(-10), EVER]
            wanted["number"] = {"sum": recent(1, 4, 16), "last": [EVER], "trend": recent(16)[:1]}
            wanted["number"]["mean"] = [Window(-3), Window(-10), *recent(4, 16)]
            wanted["number"] |= {each: recent(4) for each in ("spread", "least", "most")}
            wanted["is"] = {"sum": recent(4), "mean": [Window(-10), EVER]}
            wanted["codes"] = {"distinct": recent(1, 4)}
        elif timed:
            wanted["value"] = {"count": recent(1, 4), "newest": [EVER]}
            wanted["number"] = {"sum": recent(4)[:1], "mean": recent(4), "most": [EVER]}
            wanted["is"] = {"sum": recent(4)}
        wanted["days"] = {"count": recent(1, 4), "mean": [EVER], "newest": [EVER]}
        values = COMMON_VALUES if timed else 2 * COMMON_VALUES
        for own, series in [(history, rows), *self._series(history, visit, values)]:
            kind = (
                "number" if series.formula[0] == "days" and series.formula[1] else series.formula[0]
            )
            if kind == "days":  # a date is read when it comes, so its use is how long that took
                title = series.title.replace("days since ", "days until ")
                series = series._replace(title=title, formula=("-", ("days", ()), series.formula))
            for statistic, windows in wanted[kind].items():
                for window in windows:
                    self.catalogue.summarize(own, *series[:3], statistic, window)
        if timed and in_full:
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
        for statistic in ("spread", "most", "last"):
            summarize(history, *gaps, statistic, EVER)
        gap, newest = (
            summarize(history, *gaps, "mean", EVER),
            summarize(history, *rows[:3], "newest", EVER),
        )
        derive(f"how overdue {rows.title} are", column, history, ("/", newest, gap))
        title = f"{what} {rows.title} for each {span_text(self.scale.unit)}"
        derive(title, column, history, ("/", counts[-1], self.exposure(history, rows)))

    def exposure(self, history: History, rows: Series) -> Formula:
        """Return how many units have passed since the first row, plus a little for those just begun."""
        oldest = self.catalogue.summarize(history, *rows[:3], "oldest", EVER)
        return "+", ("*", oldest, ("value", DAY / self.scale.unit)), ("value", 0.25)
