"""Spills a database's events as pairs: each row leads, through links, to an entity and an item."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphmill.graph.row_file import RowFile
from graphmill.graph.snapshot import ALWAYS, NEVER, RECORDS, RecordLayout, Snapshot
from graphmill.ingest.pairs.source import NEED_TIMES, NONE, LinkOptions
from graphmill.ingest.pairs.spill import Chunk, Spill
from graphmill.runtime.arrays import NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.settings import flag
from graphmill.tables.facts import RowCount
from graphmill.tables.row_counts import row_count
from graphmill.tables.table_file import listed, quoted

Chain = list[tuple[str, str]]
"""Each step is a table and one of its links."""
LONGEST_CHAIN = 3


def _shortest_chains(snapshot: Snapshot, start: str, goal: str) -> list[Chain]:
    reached: list[tuple[Chain, str]] = [([], start)]
    for _ in range(LONGEST_CHAIN):
        reached = [
            ([*chain, (table, link)], target)
            for chain, table in reached
            for link, target in snapshot.tables[table]["links"].items()
        ]
        if found := [chain for chain, table in reached if table == goal]:
            return found
    return []


def _chains(snapshot: Snapshot, options: LinkOptions) -> list[Chain]:
    """Return the links that lead from the events to the entity, and those that lead to the item."""
    events, chosen = str(options.events), list[Chain]()
    ends = (options.entity, options.source_column), (options.item, options.target_column)
    for table, column in ends:
        found = _shortest_chains(snapshot, events, str(table))
        firsts = [chain[0][1] for chain in found]
        if not found:
            raise InputError(
                f"--events {events} has no link that leads to {table}. Check its links with "
                "`graphmill schema`, and add any that is missing to schema.toml."
            )
        if column and column not in firsts:
            raise InputError(
                f"{events} leads to {table} by {listed(firsts, ' or ')}, and not by {quoted(column)}."
            )
        if not column and (len(found) > 1 or found[0] in chosen):
            raise InputError(
                f"{events} leads to {table} by {listed(firsts, ' and ')}. Name the links to the entity and "
                "to the item with --source-column and --target-column."
            )
        chosen.append(found[firsts.index(column)] if column else found[0])
    return chosen


@dataclass(frozen=True)
class EventTable:
    snapshot: Snapshot
    table: str
    chains: list[Chain]
    timed: bool
    weight: int | None
    """The weight is at this index in each event's record, a row of 32-bit words."""

    @staticmethod
    def of(snapshot: Snapshot, options: LinkOptions) -> "EventTable":
        for name in ("entity", "item", "events"):
            table = getattr(options, name)
            if table not in snapshot.tables:
                raise InputError(f"{flag(name)} is {table}, which has no rows, or is skipped.")
        name, named = str(options.events), options.weight_column
        facts = snapshot.tables[name]
        record, timed = RecordLayout.of(facts), facts["timed"] and options.time_column != NONE
        if options.time_column not in (None, NONE):
            raise InputError(
                "A database's times are those of its schema. Leave out --time-column, and check them "
                "with `graphmill schema`."
            )
        usual = [each for each in record.numbers if each.lower() in ("weight", "rating")]
        if named not in (None, NONE, *record.numbers):
            raise InputError(
                f"--weight-column: {name} has no column of numbers {quoted(named)}. It has "
                f"{listed([*record.numbers]) or 'none'}."
            )
        weight = record.numbers.get(named or next(iter(usual), ""))
        for setting in (each for each in NEED_TIMES if getattr(options, each) and not timed):
            raise InputError(
                f"{flag(setting)} needs times, and {name} has none. Name them in schema.toml."
            )
        if options.min_weight and weight is None:
            remedy = "Name them with --weight-column."
            raise InputError(f"--min-weight needs the pairs' weights. {remedy}")
        return EventTable(snapshot, name, _chains(snapshot, options), timed, weight)

    def _link(self, table: str, link: str) -> NodeIds:
        """Return the row that each row of a table links to. A last entry, -1, maps "no row" to itself."""
        word = RecordLayout.of(self.snapshot.tables[table]).links[link]
        file = RowFile(self.snapshot.rows(table) / RECORDS)
        blocks = (words[:, word].copy() for _, words in file.scan())
        return np.concatenate([*blocks, [-1]], dtype=np.int32)

    def read(self, spill: Spill) -> RowCount:
        """Append to `spill` a pair for each event that leads to both ends, and return the count of rows."""
        record = RecordLayout.of(self.snapshot.tables[self.table])
        onward = [[self._link(*step) for step in chain[1:]] for chain in self.chains]
        file, left_out = RowFile(self.snapshot.rows(self.table) / RECORDS), Counter[str]()
        for _, words in file.scan():
            ends = words[:, [record.links[chain[0][1]] for chain in self.chains]]
            for side, links in enumerate(onward):
                for link in links:
                    ends[:, side] = link[ends[:, side]]
            times, kept = words.view(np.int64)[:, 0], np.ones(len(words), bool)
            faults = {
                "no entity or no item": (ends < 0).any(axis=1),
                "no time": ((times == ALWAYS) | (times == NEVER)) & spill.timed,
            }
            for reason, rows in faults.items():
                left_out[reason] += int((rows & kept).sum())
                kept &= ~rows
            weights = words.view(np.float32)[kept & spill.weighted, self.weight or 0]
            tags = np.zeros(int(kept.sum()), np.uint8)
            spill.append(Chunk(ends[kept], tags, times[kept & spill.timed], weights))
        return row_count(Path(self.table), len(file), len(spill), left_out)
