"""Chooses the paths of links that an example follows from its entity, and fits the tables' encoders."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

from graphmill.graph.snapshot import Snapshot
from graphmill.sampling.temporal.encoders import fit_encoder
from graphmill.sampling.temporal.facts import (
    Mask,
    TableEncoder,
    ViewFacts,
    Visit,
    spans_of,
    width_of,
)

HISTORY_ROWS = [1, 3, 10, 30]
UNTIMED_FACTOR = 4
"""Rows without a time have no newest, so a mean of them takes this many times as many."""
MOST_WORK = 100_000
"""Paths of more than two links are followed, cheapest first, until an example has this many cells."""
ROW_WORK = 16
"""Finding a row costs about as much as encoding this many cells."""
JUNCTION_COLUMNS = 3


@dataclass
class _Step:
    table: str
    link: str
    backward: bool
    """Whether it leads to the rows that link here, and not to the row that is linked to."""
    links: int
    lists: int
    """The path has this many backward steps, with this one."""
    rows: float
    """An example is expected to reach this many rows by it."""
    next: list["_Step"] = field(default_factory=list)


@dataclass(frozen=True)
class _Paths:
    snapshot: Snapshot
    encoders: dict[str, TableEncoder]
    fanouts: tuple[int, ...]
    masks: dict[str, Mask]

    def _fanout(self, lists: int) -> int:
        return self.fanouts[min(lists, len(self.fanouts)) - 1]

    def _is_junction(self, name: str) -> bool:
        """Return whether a table does little but join two others. Crossing it counts as one link."""
        columns = len(spans_of(name, self.encoders[name])) - 1 - self.encoders[name]["timed"]
        is_plain = columns <= JUNCTION_COLUMNS and not self.snapshot.tables[name]["own_time"]
        return is_plain and not self.snapshot.links_into(name)

    def _is_open(self, table: str, link: str, backward: bool) -> bool:
        mask = self.masks.get(table)
        return not mask or not (link in mask["left_out"] or (backward and link in mask["unlisted"]))

    def onward(self, step: _Step) -> list[_Step]:
        snapshot, steps = self.snapshot, []
        links = step.links + (not (step.backward and self._is_junction(step.table)))
        for link, target in snapshot.tables[step.table]["links"].items():
            leads_back = step.backward and link == step.link
            if not leads_back and self._is_open(step.table, link, False):
                steps.append(_Step(target, link, False, links, step.lists, step.rows))
        for table, link in snapshot.links_into(step.table):
            if not self._is_open(table, link, True):
                continue
            facts = snapshot.lists(table, link).facts
            length = min(self._fanout(step.lists + 1), facts["entries"] / max(1, facts["lists"]))
            rows = step.rows * length
            steps.append(_Step(table, link, True, step.links + 1, step.lists + 1, rows))
        return steps

    def work(self, step: _Step) -> float:
        return step.rows * (ROW_WORK + width_of(spans_of(step.table, self.encoders[step.table])))

    def _is_informative(self, step: _Step) -> bool:
        has_columns = len(spans_of(step.table, self.encoders[step.table])) > 1
        counts = step.backward and step.lists <= 2 and step.links <= 2
        return has_columns or counts or any(map(self._is_informative, step.next))

    def _has_lists(self, step: _Step) -> bool:
        onward = filter(self._is_informative, step.next)
        return any(each.backward or self._has_lists(each) for each in onward)

    def visits(self, step: _Step, from_root: bool) -> list[Visit]:
        visits: list[Visit] = []
        for onward in filter(self._is_informative, step.next):
            kind: Literal["join", "mean", "branch"] = "join"
            rows, timed = list[int](), self.encoders[onward.table]["timed"]
            if onward.backward:
                kind = "branch" if onward.lists == 1 or self._has_lists(onward) else "mean"
                factor = UNTIMED_FACTOR if kind == "mean" and not timed else 1
                rows = [self._fanout(onward.lists) * factor]
            base = Visit(kind=kind, table=onward.table, link=onward.link, rows=rows, next=[])
            if onward.backward and from_root:
                spans = HISTORY_ROWS if timed else [UNTIMED_FACTOR * rows[0]]
                visits.append({**base, "kind": "history", "rows": spans})
            visits.append({**base, "next": self.visits(onward, from_root and not onward.backward)})
        return visits


def fit_view(
    snapshot: Snapshot,
    entity: str,
    before: int,
    hidden: Collection[str],
    links: int,
    fanouts: tuple[int, ...],
    masks: dict[str, Mask] | None = None,
) -> tuple[ViewFacts, int]:
    """Return what is seen within `links` of the entity, and how many paths were too costly to follow.

    The encoders are fitted to the rows dated `before` a time, without the entity's `hidden` columns.
    """
    masks = masks or {}
    encoders = {}
    for name in snapshot.tables:
        is_entity, mask = name == entity, masks.get(name)
        left_out = hidden if is_entity else ()
        encoders[name] = fit_encoder(snapshot, name, before, is_entity, left_out, mask)
    paths, root = _Paths(snapshot, encoders, fanouts, masks), _Step(entity, "", False, 0, 0, 1)
    waiting = [(root, each) for each in paths.onward(root)]
    work, skipped = 0.0, 0
    while waiting := [(earlier, step) for earlier, step in waiting if step.links <= links]:
        costs = [(step.links, paths.work(step)) for _, step in waiting]
        earlier, step = waiting.pop(costs.index(min(costs)))
        if step.links > 2 and work + paths.work(step) > MOST_WORK:
            skipped += 1
            continue
        work += paths.work(step)
        earlier.next.append(step)
        waiting += [(step, each) for each in paths.onward(step)]
    visits = paths.visits(root, from_root=True)
    top: Visit = {"kind": "root", "table": entity, "link": "", "rows": [], "next": visits}
    return {"encoders": encoders, "root": top, "calendar": False}, skipped
