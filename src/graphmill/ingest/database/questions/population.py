"""Works out who is asked about: the entities that meet `--where`, and that `--active` finds active."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphmill.graph.resolution import known_from
from graphmill.graph.row_file import RowFile
from graphmill.graph.snapshot import ALWAYS, NEVER, RECORDS, RecordLayout, Snapshot
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.facts import MATCHES, MatchFacts
from graphmill.ingest.database.guessing.columns import TablePreview
from graphmill.ingest.database.questions.events import Events
from graphmill.ingest.database.questions.expression import checked
from graphmill.ingest.database.questions.sql_rows import SqlRows
from graphmill.ingest.database.source import DatabaseOptions, milliseconds_in
from graphmill.runtime.arrays import Array, NodeIds, offsets_of
from graphmill.runtime.errors import InputError
from graphmill.runtime.kernels.jit import no_alloc_kernel
from graphmill.runtime.kernels.searching import first_from
from graphmill.store.artifacts import Artifact, Draft


def sql_rows(database: Database, flag: str, text: str, names: tuple[str, ...]) -> SqlRows:
    spelling = database.source.options.spelling
    tables = [TablePreview(name, database.path_of(name), spelling) for name in names]
    return SqlRows(checked(flag, text, names), tables)


def write_matches(database: Database, draft: Draft) -> MatchFacts:
    """Flag the entity's rows that meet `--where`. As in SQL, a condition that is null is not met."""
    entity = database.source.entity
    rows = sql_rows(database, "--where", str(database.source.options.where), (entity,))
    flags = np.concatenate([each["label"].fill_null(False).to_numpy() for each in rows.values()])
    np.save(draft / MATCHES, flags)
    return {"matches": int(flags.sum()), "columns": sorted({*rows.columns[entity].values()})}


@no_alloc_kernel
def _note_latest(rows: NodeIds, known: Array, offsets: Array, times: Array, latest: Array) -> None:
    """Raise `latest` to each event's time, at the first of its entity's `times` that can see it.

    rows, known: (E,) events    offsets: (entities + 1,) each one's range of `times`, which ascend in it
    """
    for i in range(len(rows)):
        at = first_from(times, offsets[rows[i]], offsets[rows[i] + 1], known[i])
        if at < offsets[rows[i] + 1]:
            latest[at] = max(latest[at], known[i])


@no_alloc_kernel
def _carry_on(rows: NodeIds, latest: Array) -> None:
    for i in range(1, len(rows)):
        if rows[i] == rows[i - 1]:
            latest[i] = max(latest[i], latest[i - 1])


@no_alloc_kernel
def _note_active(
    rows: NodeIds, known: Array, cutoffs: Array, counted: Array, span: int, bits: Array
) -> None:
    """Set an entity's bit at each `counted` cutoff that comes within `span` after one of its events.

    rows, known: (E,) events    cutoffs: (C,) ascending    bits: (C, entities / 8), lowest bit first
    """
    for i in range(len(rows)):
        at = first_from(cutoffs, 0, len(cutoffs), known[i])
        while at < len(cutoffs) and cutoffs[at] < known[i] + span:
            bits[at, rows[i] >> 3] |= counted[at] << (rows[i] & 7)
            at += 1


@dataclass(frozen=True)
class Population:
    snapshot: Snapshot
    options: DatabaseOptions
    events: list[Events]
    matches: Artifact[MatchFacts] | None
    """This is given if there is a `--where`."""

    @property
    def size(self) -> int:
        return self.snapshot.tables[str(self.options.entity)]["rows"]

    def _blocks(self, events: list[Events]) -> Iterator[tuple[NodeIds, Array]]:
        """Yield the entity's row of each dated event, and the first cutoff that sees the event."""
        for table, link in events:
            word = RecordLayout.of(self.snapshot.tables[table]).links[link]
            for _, words in RowFile(self.snapshot.rows(table) / RECORDS).scan():
                rows, times = words[:, word], words.view(np.int64)[:, 0]
                kept = (rows >= 0) & (times != ALWAYS) & (times != NEVER)
                if not kept.all():
                    rows, times = rows[kept], times[kept]
                yield rows, known_from(times, self.snapshot.resolution(table))

    def silences(self, rows: NodeIds, times: Array) -> Array:
        """Return how long before each time its entity's last event became known, or NEVER."""
        order = np.lexsort((times, rows))
        rows, times, latest = rows[order], times[order], np.full(len(rows), ALWAYS)
        offsets = offsets_of(np.bincount(rows, minlength=self.size))
        for owners, known in self._blocks(self.events):
            _note_latest(owners, known, offsets, times, latest)
        _carry_on(rows, latest)
        latest[order] = np.where(latest == ALWAYS, NEVER, times - latest)
        return latest

    def _matching(self) -> Array:
        return np.load(self.matches / MATCHES) if self.matches else np.ones(self.size, bool)

    def includes(self, rows: NodeIds, times: Array) -> Array:
        """Flag those of some rows that are asked about at these times."""
        flags: Array = self._matching()[rows]
        if self.options.active:
            flags &= self.silences(rows, times) < milliseconds_in(self.options.active)
        return flags

    def at_cutoffs(self, cutoffs: Array, training: Array) -> Array:
        """Do as `includes` for all entities at ascending cutoffs, with a row of packed bits for each.

        At the cutoffs that `training` flags, a row of any table with times makes its entity active. The model
        then knows such entities, which --ids may ask about.
        """
        matching = np.packbits(self._matching(), bitorder="little")
        if not self.options.active:
            return np.broadcast_to(matching, (len(cutoffs), len(matching)))
        bits = np.zeros((len(cutoffs), len(matching)), np.uint8)
        span = milliseconds_in(self.options.active)
        for table, link in self.snapshot.links_into(str(self.options.entity)):
            if self.snapshot.tables[table]["timed"]:
                counted = training | ((table, link) in self.events)
                for rows, known in self._blocks([Events(table, link)]):
                    _note_active(rows, known, cutoffs, counted, span, bits)
        bits &= matching
        return bits

    @property
    def conditions(self) -> str:
        """Name the flags that leave some entities out, or return ""."""
        where, active = self.options.where, self.options.active
        flags = [where and f"--where {where!r}", active and f"--active {active}"]
        return " with ".join(filter(None, flags))

    def nobody(self, purpose: str) -> InputError:
        """Return the error for conditions that leave no entity, as in `purpose` "to predict for"."""
        entity = self.options.entity
        if self.matches and not self.matches.facts["matches"]:
            return InputError(
                f"--where {self.options.where!r} leaves no one {purpose}: none of the {self.size:,} "
                f"rows of {entity} meets it. Mend the condition."
            )
        return InputError(f"{self.conditions} leaves no row of {entity} {purpose}. Ask about more.")
