"""Holds a database that has been read: its source files, its facts, and its artifacts by role."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphmill.graph.snapshot import Snapshot, role_of
from graphmill.ingest.database.facts import ID_TABLE, DatabaseFacts
from graphmill.ingest.database.source import DatabaseSource
from graphmill.ingest.facts import SegmentFacts
from graphmill.store.artifacts import Artifact
from graphmill.store.store import Store


def segments_in(parts: dict[str, Artifact[Any]], table: str) -> list[Artifact[SegmentFacts]]:
    count = len(parts[role_of("table", table)].facts["parts"])
    return [parts[role_of("segment", table, str(i))] for i in range(count)]


@dataclass(frozen=True)
class Database:
    """A database as it was read. Its snapshot has no vectors yet."""

    source: DatabaseSource
    record: Artifact[DatabaseFacts]
    parts: dict[str, Artifact[Any]]

    @staticmethod
    def of(store: Store, source: DatabaseSource, record: Artifact[DatabaseFacts]) -> "Database":
        parts = {role: store.require(name) for role, name in record.facts["parts"].items()}
        return Database(source, record, parts)

    @property
    def snapshot(self) -> Snapshot:
        kept = self._parts_under("rows/", "lists/")
        return Snapshot(self.record.facts["tables"], kept, self.record.facts["end"])

    @property
    def keys(self) -> dict[str, Artifact[Any]]:
        """Return the parts that live requests need beside the snapshot's."""
        return self._parts_under("keys/", "row-keys/")

    @property
    def origins(self) -> dict[str, Artifact[Any]]:
        """Return the parts from which a `Linker` makes the snapshot and the keys."""
        return self._parts_under("table/", "segment/", "spellings/")

    def _parts_under(self, *prefixes: str) -> dict[str, Artifact[Any]]:
        return {role: part for role, part in self.parts.items() if role.startswith(prefixes)}

    def path_of(self, table: str) -> Path:
        """Return the file that a table was read from. That of a table of ids lies in the store."""
        ids = self.parts.get(role_of("id-table", table))
        return ids / ID_TABLE if ids else self.source.tables[table]

    def segments(self, table: str) -> list[Artifact[SegmentFacts]]:
        return segments_in(self.parts, table)
