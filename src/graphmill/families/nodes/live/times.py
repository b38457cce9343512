"""Which of a request's edges carry a message, given the times of the stored nodes and the new ones."""

import numpy as np
import polars as pl

from graphmill.graph.facts import TIMES
from graphmill.graph.scattered import ScatteredRows
from graphmill.graph.snapshot import ALWAYS, NEVER
from graphmill.ingest.facts import ResolutionFacts
from graphmill.ingest.splits.times import NodeTimes
from graphmill.ingest.times.parsing import read_times
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.store.artifacts import Artifact
from graphmill.tables.given_rows import GivenRows

_PLAIN: ResolutionFacts = {
    "resolution": "clock",
    "first": ALWAYS,
    "edge_resolution": "clock",
    "edge_first": ALWAYS,
}


class StoredTimes:
    def __init__(self, part: Artifact[ResolutionFacts] | None) -> None:
        self._rows = ScatteredRows(part / TIMES, False) if part else None
        self._facts = _PLAIN | part.facts if part and part.facts else _PLAIN

    def _of(self, rows: NodeIds) -> Array:
        times = self._rows.take(rows) if self._rows else np.full(len(rows), ALWAYS)
        if times.dtype.kind != "f":
            return times
        # Release 0.2 stored days or the user's own numbers, and minus infinity for none.
        found = read_times(pl.Series(times), GivenRows("times", ()), 0)[0]
        return np.where(found == NEVER, ALWAYS, found)

    def visible(
        self, pairs: NodeIds, own: Array | None, stored: NodeIds, new: Array, undated_are_seen: bool
    ) -> Array:
        """Return a mask of `pairs`, whose ends index `stored` + `new`. `own` has the edges' own times."""
        facts, undated = self._facts, ALWAYS if undated_are_seen else NEVER
        new = np.select([new == NEVER, new < facts["first"]], [undated, NEVER], new)
        if own is not None and facts["edge_first"] != NEVER:
            own = np.where(own < facts["edge_first"], NEVER, own)
        times = np.concatenate([self._of(stored), new])
        return NodeTimes(times, facts["resolution"], facts["edge_resolution"]).visible(pairs, own)
