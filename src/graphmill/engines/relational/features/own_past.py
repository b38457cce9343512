"""Adds the features of a question's own past, and names those that the simple baselines read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import log

from graphmill.engines.relational.features.facts import LABELS, Formula, History, Step, Window
from graphmill.engines.relational.features.naming import EVER, span_text, window_text
from graphmill.engines.relational.features.planning import HALF_LIVES, YEAR, Planner
from graphmill.engines.relational.features.series import EMPTY, ONE, Series
from graphmill.graph.snapshot import DAY

EARLIER_WINDOWS, MOST_PERIODS = 6, 26
_UNIONS = {"count": "+", "sum": "+", "distinct": "+", "least": "least", "most": "greatest"}

Term = tuple[str, str, dict[str, Formula]]
"""One aggregate of an outcome has its SQL, its statistic, and its value for a row of each table."""


@dataclass
class Roles:
    """The features that have a part to play beside the trees, by name."""

    baselines: dict[str, list[str]] = field(default_factory=dict)
    estimates: list[str] = field(default_factory=list)
    """These are in the label's own units, so that each is a forecast as it stands."""
    rates: list[str] = field(default_factory=list)
    """An amount that adds up is learned as a multiple of a mean of these."""
    seasons: list[str] = field(default_factory=list)
    """These look back a year, so they may be of use only once a refit has that much history."""

    inputs: list[str] = field(default_factory=list)
    """The trees read these. Other features may only serve to derive them."""

    @property
    def names(self) -> set[str]:
        return {*self.rates, *self.seasons, *(x for each in self.baselines.values() for x in each)}


def _with_terms(formula: Formula, terms: Sequence[Formula]) -> Formula:
    if formula[0] == "term":
        return terms[formula[1]]
    return tuple(_with_terms(x, terms) if isinstance(x, tuple) else x for x in formula)


def _rows(planner: Planner, history: History) -> Series:
    return Series(planner.text(history), f"{history.route[-1].table}.(count)", ONE)


def recency_and_frequency(planner: Planner, histories: list[History], roles: Roles) -> None:
    """Name the inputs of the baselines `recency` and `rfm`. Money is the first number of the events."""
    catalogue, recency, others = planner.catalogue, list[Formula](), list[Formula]()
    for history in histories:
        rows, table = _rows(planner, history), history.route[-1].table
        recency.append(catalogue.summarize(history, *rows[:3], "newest", EVER))
        others += [
            catalogue.summarize(history, *rows[:3], each, EVER) for each in ("count", "oldest")
        ]
        for name in list(planner.encoders[table]["numbers"])[:3]:
            if planner.cells.readable(table, formula := ("number", (), name)):
                money = f"{rows.title}.{name}", f"{table}.{name}", formula
                others.append(catalogue.summarize(history, *money, "sum", EVER))
    if histories:
        latest: Formula = ("least", *recency) if len(recency) > 1 else recency[0]
        latest = catalogue.derive("days since the last event", rows.column, history, latest)
        roles.baselines |= {"recency": [latest[1]], "rfm": [each[1] for each in (latest, *others)]}


def add_earlier_labels(planner: Planner, history: History, label: Series, roles: Roles) -> None:
    """Summarize the labels of earlier rows. The first history that is given serves the baselines."""
    windows = [Window(-3), Window(-10), Window(-30), *planner.scale.recent(1, 4, 16)]
    last = planner.catalogue.summarize(history, *label[:3], "last", EVER)
    if (
        history.route[-1].table == LABELS
    ):  # they end with the training data, so their ages would mislead
        windows = [*windows[:3], EVER]
    else:
        for window in planner.scale.recent(4):
            planner.catalogue.summarize(history, *label[:3], "sum", window)
        flagged = label.title, label.column, ("if", label.formula, ONE, EMPTY)
        planner.catalogue.summarize(history, *flagged, "newest", EVER)
    means = [planner.catalogue.summarize(history, *label[:3], "mean", each) for each in windows]
    if "last_window" not in roles.baselines:
        roles.baselines |= {"last_window": [last[1]], "own_rate": [means[-1][1]]}


def add_label_file(planner: Planner, roles: Roles) -> None:
    label = Series("earlier labels", "(earlier labels)", ("number", (), "label"))
    add_earlier_labels(planner, History((Step("list", LABELS, "id"),)), label, roles)


class OutcomePast:
    """Works out an outcome over the windows before each example, from the same aggregates."""

    def __init__(self, planner: Planner, histories: list[History], terms: Sequence[Term]) -> None:
        self._planner, self._histories, self._terms = planner, histories, terms
        self._catalogue, self._scale = planner.catalogue, planner.scale
        self._column = f"{histories[0].route[-1].table}.(outcome)"

    def _derive(self, name: str, formula: Formula) -> Formula:
        return self._catalogue.derive(name, self._column, self._histories[0], formula)

    def _is_readable(self, term: Term) -> bool:
        return all(self._planner.cells.readable(table, value) for table, value in term[2].items())

    def _parts(self, term: Term, statistic: str, window: Window) -> list[Formula]:
        parts = []
        for history in self._histories:
            rows, value = _rows(self._planner, history), term[2][history.route[-1].table]
            title = f"{term[0]} over {rows.title}" if value != ONE else rows.title
            column = self._column if value != ONE else rows.column
            parts.append(
                self._catalogue.summarize(history, title, column, value, statistic, window)
            )
        return parts

    def _aggregate(self, term: Term, window: Window) -> Formula:
        if len(self._histories) == 1:
            return self._parts(term, term[1], window)[0]
        if term[1] == "mean":
            return "/", *(("+", *self._parts(term, each, window)) for each in ("sum", "count"))
        return _UNIONS[term[1]], *self._parts(term, term[1], window)

    def _outcome(self, outcome: Formula, window: Window) -> Formula:
        found = _with_terms(outcome, [self._aggregate(term, window) for term in self._terms])
        return self._derive("the outcome" + window_text(window), found)

    def _rates(self, tenure: Formula) -> list[Formula]:
        """Divide some windows' totals by the units in them for which the entity has been there."""
        scale, rates = self._scale, []
        for window in scale.recent(2, 4, 16):
            units = round((window.start + scale.slack) / scale.unit) if window != EVER else 1e9
            present = "greatest", ("least", tenure, ("value", units)), ("value", 1)
            rate = "/", self._aggregate(self._terms[0], window), present
            name = f"the outcome for each {span_text(scale.unit)}{window_text(window)}"
            rates.append(self._derive(name, ("coalesce", rate, ("value", 0))))
        return rates

    def _decayed_rate(self, half_life: Window, tenure: Formula) -> Formula:
        """Divide a decayed total by about as many units as it covers, which are fewer for a newcomer."""
        (sql, statistic, values), fading = (
            self._terms[0],
            log(2) * self._scale.unit / half_life.start,
        )
        if statistic == "count":
            values = {x: y if y == ONE else ("not", ("null", y)) for x, y in values.items()}
        total = "+", ("value", 0), *self._parts((sql, statistic, values), "decayed", half_life)
        share = "+", ("value", fading), ("/", ("value", 1), ("+", tenure, ("value", 0.75)))
        name = f"the outcome's rate with a half-life of {span_text(half_life.start)}"
        return self._derive(name, ("coalesce", ("*", total, share), ("value", 0)))

    def _year_earlier(self, outcome: Formula, delay: int, periods: int) -> Formula | None:
        unit, found = self._scale.unit, None
        for period in reversed(range(periods if periods <= MOST_PERIODS else 0)):
            start = (YEAR - delay) / unit - period
            start = round(start) if self._scale.slack else start
            if start >= 1:
                value = self._outcome(outcome, self._scale.window(start, start - 1))
                is_now = "=", ("period",), ("value", period + 1)
                found = ("if", is_now, value, found or EMPTY) if periods > 1 else value
        return found and self._derive("the outcome a year earlier", found)

    def add(self, outcome: Formula | None, delay: int, periods: int, roles: Roles) -> None:
        scale, readable = self._scale, list(filter(self._is_readable, self._terms))
        for term in readable:
            for window in scale.recent(0.25, 1, 2, 4, 16):
                self._derive(term[0] + window_text(window), self._aggregate(term, window))
            if term[1] != "distinct":
                self._parts(term, "newest", EVER)
            if term[1] == "sum":
                for window in scale.half_lives(*HALF_LIVES):
                    self._parts(term, "decayed", window)
                for statistic in ("mean", "most", "spread"):
                    self._parts(term, statistic, EVER)
        if is_exact := outcome is not None and len(readable) == len(self._terms):
            assert outcome
        else:  # the baselines then go by the number of events
            events = {each.route[-1].table: ONE for each in self._histories}
            self._terms, outcome = [("count(*)", "count", events)], ("term", 0)
        statistics = {each[1] for each in self._terms}
        oldest = [self._planner.exposure(x, _rows(self._planner, x)) for x in self._histories]
        tenure = ("greatest", *oldest) if len(oldest) > 1 else oldest[0]
        count = (
            1
            if statistics & {"least", "most"}
            else min(EARLIER_WINDOWS, scale.extent // scale.unit)
        )
        earlier = [self._outcome(outcome, scale.window(k + 1, k)) for k in range(max(1, count))]
        is_sum = outcome in (("term", 0), ("coalesce", ("term", 0), ("value", 0.0)))
        rates = [earlier[0]]
        if is_sum and statistics <= {"count", "sum"}:
            rates += self._rates(tenure)
            own_rate = rates[-1]
            rates += [self._decayed_rate(x, tenure) for x in scale.half_lives(*HALF_LIVES)]
            roles.rates = [each[1] for each in rates]
            for history in self._histories[: len(self._histories) == 1]:
                visits = "visits", self._column, ("gap", scale.visit), "count", EVER
                total, what = (
                    self._aggregate(self._terms[0], EVER),
                    "day" if scale.visit == DAY else "time",
                )
                visited = self._catalogue.summarize(history, *visits)
                self._derive(f"the outcome for each {what} with events", ("/", total, visited))
        else:
            there = [
                ("if", ("<", ("value", k + 0.25), tenure), x, EMPTY) for k, x in enumerate(earlier)
            ]
            total = "+", *(("coalesce", each, ("value", 0)) for each in there)
            known = "+", *(("not", ("null", each)) for each in there)
            own_rate = self._derive("the outcome's mean over earlier windows", ("/", total, known))
            if is_sum and statistics == {"distinct"}:
                rates += [own_rate, *self._rates(tenure)]
                roles.rates = [each[1] for each in rates]
        if roles.rates and (not is_exact or "distinct" in statistics):
            for history in self._histories:
                decayed = self._planner.decayed_visits(history, _rows(self._planner, history))
                roles.rates += [each[1] for each in decayed]
        if count > 1 and scale.extent > YEAR + scale.unit:
            roles.seasons = [x[1] for x in [self._year_earlier(outcome, delay, periods)] if x]
        roles.baselines |= {"last_window": [earlier[0][1]], "own_rate": [own_rate[1]]}
        roles.estimates = [earlier[0][1], own_rate[1]] if is_exact else []
        if is_exact and roles.rates and "rfm" in roles.baselines:
            roles.baselines["rfm"].append(self._aggregate(self._terms[0], EVER)[1])
