"""Computes a list of features for some examples. No example sees a row or a cell from its own time on."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

import numpy as np

from graphmill.engines.relational.features.facts import Feature, History, Step
from graphmill.engines.relational.features.formulas import evaluate
from graphmill.engines.relational.features.histories import (
    Asked,
    HistorySummaries,
    Trace,
    lists_of,
)
from graphmill.engines.relational.features.reading import Reader, RowSet, take
from graphmill.graph.snapshot import DAY, Snapshot
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.kernels.radix import sorting
from graphmill.sampling.temporal.facts import ViewFacts

_CLOCKS = {
    "hour": lambda times: times % DAY / (DAY / 24),
    "weekday": lambda times: (times // DAY + 3) % 7 + 1,
    "day of the year": lambda times: (times // DAY) % 365.2425,
    "date": lambda times: times / DAY,
}


class _Examples:
    """Some examples, with the row that each route leads to from them."""

    def __init__(self, reader: Reader, view: ViewFacts, subjects: Array, times: Array) -> None:
        rows, self._periods = np.divmod(subjects, view.get("periods", 1))
        self._reader, self._times, entity = reader, times, view["root"]["table"]
        records = reader.records(entity, rows.astype(np.int32))
        # The entity's own row is the one row that is seen at its own time.
        own = RowSet(reader, entity, records, times, records.view(np.int64)[:, 0] <= times)
        self._rows: dict[tuple[Step, ...], RowSet] = {(): own}
        self._asked: dict[tuple[Step, ...], Asked] = {}
        self._by_time = np.argsort(times, kind="stable")

    def at(self, route: tuple[Step, ...]) -> RowSet:
        if route not in self._rows:
            kind, table, link = route[-1]
            if kind == "join":
                self._rows[route] = self.at(route[:-1]).along([link])
            else:
                owners = self.at(route[:-1]).numbers()
                source, firsts, ends = self._reader.known_lists(table, link, owners, self._times)
                records = take(source, np.where(ends > firsts, ends - 1, -1).astype(np.int32))
                self._rows[route] = RowSet(self._reader, table, records, self._times, ends > firsts)
        return self._rows[route]

    def asked(self, route: tuple[Step, ...]) -> Asked:
        if route not in self._asked:
            owners = self.at(route).numbers()
            order = self._by_time[sorting(owners[self._by_time] + 1)[1]]
            self._asked[route] = Asked(owners[order], self._times[order], order)
        return self._asked[route]

    def read(self, route: tuple[Step, ...], operation: str, *arguments: str) -> Array:
        if operation == "period":
            return self._periods.astype(np.float32) + 1
        if operation == "clock":
            return _CLOCKS[arguments[0]](self._times).astype(np.float32)  # type: ignore[no-any-return]
        return self.at(route).read(operation, *arguments)  # type: ignore[arg-type]


class FeatureEngine:
    """Computes `features` over a snapshot, of whose files at most about `memory` stays resident."""

    def __init__(
        self, snapshot: Snapshot, view: ViewFacts, features: list[Feature], memory: int
    ) -> None:
        self.features, self._view = features, view
        self.reader = Reader(snapshot, view, {each.history for each in features}, memory)
        self._columns = {each.name: at for at, each in enumerate(features)}
        histories = defaultdict[History, dict[int, Feature]](dict)
        for at, each in enumerate(features):
            if lists_of(each.history):
                histories[each.history][at] = each
        self._histories = [HistorySummaries(self.reader, *each) for each in histories.items()]
        self._values, self._derived, self._sampled = (
            [at for at, each in enumerate(features) if each.statistic == kind]
            for kind in ("value", "derived", "sampled")
        )
        self.needs_sample = bool(self._sampled)
        """Whether some features are columns of the sampler's block, as those of text are."""

    def compute(
        self,
        subjects: Array,
        times: Array,
        blocks: Iterable[Rows] = (),
        traces: list[Trace] | None = None,
    ) -> Rows:
        """Return a row for each example, in which NaN is an empty cell. Those of one entity share work.

        `blocks` are the sampler's first for the same examples, in any batches, if it `needs_sample`.
        For a single example, `traces` can collect the rows that it read.
        """
        count, features = len(subjects), self.features
        out = np.empty((count, len(features)), np.float32)
        if not count:
            return out
        examples = _Examples(self.reader, self._view, subjects, times)
        for history in self._histories:
            history.fill(examples.asked(history.route), out, traces)
        for at in self._values:
            route = features[at].history.route
            out[:, at] = evaluate(features[at].formula, partial(examples.read, route), count)
            if traces is not None and route:
                rows = examples.at(route)
                traces.append(Trace(at, rows.table.name, rows.numbers(), rows.times, np.ones(1)))
        done, columns = 0, [features[at].formula[1] for at in self._sampled]
        for block in blocks if columns else ():
            out[done : done + len(block), self._sampled], done = (
                block[:, columns],
                done + len(block),
            )

        def earlier(operation: str, *name: str) -> Array:
            return out[:, self._columns[name[0]]] if name else examples.read((), operation)

        for at in self._derived:
            out[:, at] = evaluate(features[at].formula, earlier, count)
        return out
