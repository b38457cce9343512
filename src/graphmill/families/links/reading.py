"""Ingests pairs and the features of their two ends into the store, for a job or for a trained model."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from graphmill.engines.links.facts import CATALOGUE
from graphmill.engines.links.plan import content_width
from graphmill.engines.links.problem import LinkProblem
from graphmill.graph.pair_facts import SIDES, TRAINING, content_file, end_of, is_dated
from graphmill.graph.snapshot import NEVER, Snapshot
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.schema import late_columns
from graphmill.ingest.database.source import DatabaseSource
from graphmill.ingest.database.stage import entities_stage, ingest_database
from graphmill.ingest.database.vectors import with_vectors
from graphmill.ingest.dataset import Dataset
from graphmill.ingest.facts import Ids
from graphmill.ingest.nodes.extras import extras_stage
from graphmill.ingest.nodes.stage import ingest
from graphmill.ingest.pairs.facts import ContentFacts, ReadPairs, RoleFacts
from graphmill.ingest.pairs.source import SIDE_OF, LinkSource
from graphmill.ingest.pairs.stage import (
    identify,
    late_in_file_stage,
    late_in_table_stage,
    read_pairs,
    roles_stage,
)
from graphmill.ingest.source import NodeSource
from graphmill.ingest.text.stages import Embed
from graphmill.runtime.memory import Budget
from graphmill.runtime.progress import note, note_each
from graphmill.store.artifacts import Artifact, Draft, F
from graphmill.store.inputs import unchanging
from graphmill.store.store import Stage, Store
from graphmill.tables.file_kinds import kind_of

A = TypeVar("A", bound=Artifact[Any])
Step = Callable[[str, Callable[[], Any]], Any]
"""Does the work of the stage with this name, and returns its result. A job makes a task of it."""
_InDatabase = tuple[Snapshot, str, dict[str, list[str]]]
"""A side's table in a database is given as (the snapshot, its name, each table's late columns)."""


@dataclass(frozen=True)
class PairData:
    """The pairs as they were read, and by side the features of those ends that have any."""

    pairs: ReadPairs
    content: dict[str, Artifact[ContentFacts]]
    faults: list[str]
    features: list[str]
    """The features came from these columns, each as TABLE.COLUMN."""
    late: list[str]
    """These were left out of the features, since they were filled in later."""
    catalogue: Artifact[Any] | None

    @property
    def problem(self) -> LinkProblem:
        described = {side: each for side, each in self.content.items() if each.facts["width"]}
        return LinkProblem(self.pairs, self.pairs.facts, dict(described), None, self.catalogue)


def _seen_from(database: Database, table: str) -> Database:
    """Return the database with another of its tables as the entity."""
    options = replace(database.source.options, entity=table)
    return replace(database, source=replace(database.source, options=options))


def _feature_columns(table: Dataset) -> list[str]:
    """Return the columns that a side's features came from."""
    facts = table.record.facts
    return [*(x for each in facts["encoders"] for x in each["columns"]), *facts["extras"]["texts"]]


def _noted(result: A) -> A:
    note_each(result.facts["notes"])
    return result


@dataclass(frozen=True)
class PairReader:
    store: Store
    budget: Budget
    source: LinkSource
    embed: Embed
    step: Step = lambda _, work: work()

    def read(self) -> PairData:
        database = self.source.database
        return self._from_database(database) if database else self._from_tables()

    def _run(self, stage: Stage[F]) -> Artifact[F]:
        made: Artifact[F] = self.step(stage.name, partial(self.store.run, stage))
        return made

    def _columns(self) -> Artifact[RoleFacts]:
        roles = self.store.run(roles_stage(self.source, identify(self.store, self.source)))
        roles.facts["notes"] += self.source.notes
        return _noted(roles)

    def _ingest(self, source: NodeSource, noted_before: Sequence[str] = ()) -> Dataset:
        def work() -> Dataset:
            table = ingest(self.store, source, self.budget)
            note_each(each for each in table.record.facts["notes"] if each not in noted_before)
            return table

        table: Dataset = self.step("ingest", work)
        return table

    def _features(self, read: ReadPairs, side: str, source: NodeSource, table: Dataset) -> Dataset:
        """Return a side's table without the columns that were filled in later, and with its texts."""
        if late := self._run(late_in_file_stage(read, side, table)).facts["late"]:
            table = self._ingest(replace(source, late=late), table.record.facts["notes"])
        encoder = source.options.text_encoder
        stage = extras_stage(self.store, table, encoder, self.budget, self.embed)
        return table.with_features(self._run(stage)) if stage else table

    def _pairs(self, origin: Artifact[RoleFacts] | Database, ids: dict[str, Ids]) -> ReadPairs:
        files = identify(self.store, self.source)
        read = read_pairs(self.store, self.source, files, origin, ids, self.budget)
        for file in files.values():
            self.store.inputs.remember(file)
        note(read.facts["split"])
        return _noted(read)

    def _from_tables(self) -> PairData:
        roles: Artifact[RoleFacts] = self.step("columns", self._columns)
        sources = {role: self.source.side(role, x) for role, x in roles.facts["sides"].items()}
        tables = {role: self._ingest(source) for role, source in sources.items()}
        ids = {SIDE_OF[role]: table.ids for role, table in tables.items()}
        read: ReadPairs = self.step("pairs", partial(self._pairs, roles, ids))
        content, features, late = {}, list[str](), list[str]()
        for role, source in sources.items():
            table = self._features(read, SIDE_OF[role], source, tables[role])
            content[SIDE_OF[role]] = self._content(read, SIDE_OF[role], table)
            features += [f"{role}.{column}" for column in _feature_columns(table)]
            late += [f"{role}.{column}" for column in table.record.facts.get("late", {})]
        paths = [path for role, path in self.source.side_files.items() if SIDE_OF[role] == SIDES[1]]
        catalogue = self._catalogue(paths[0]) if paths else None
        return PairData(read, content, read.facts.get("faults", []), features, late, catalogue)

    def _from_database(self, source: DatabaseSource) -> PairData:
        store, options = self.store, self.source.options
        record = self.step("ingest", lambda: _noted(ingest_database(store, source, self.budget)))
        database = Database.of(store, source, record)
        named = dict(zip(SIDES, (str(options.entity), str(options.item)), strict=True))
        tables = {SIDES[1]: named[SIDES[1]]} if options.entity == options.item else named
        ids = {x: self._run(entities_stage(_seen_from(database, y))) for x, y in tables.items()}
        read: ReadPairs = self.step("pairs", partial(self._pairs, database, ids))
        described = database.snapshot.joined_to(tables.values())
        snapshot = with_vectors(store, database, (), self.embed, self._run, described)
        schema = database.record.facts["schema"]
        late = {name: late_columns(schema[name]) for name in sorted(described)}
        for side, name in tables.items():
            found = _noted(self._run(late_in_table_stage(read, side, database, name)))
            late[name] += found.facts["late"]
        content = {x: self._content(read, x, (snapshot, y, late)) for x, y in tables.items()}
        features = [f"{x}.{y}" for x in late for y in schema[x]["kinds"] if y not in late[x]]
        left_out = [f"{name}.{column}" for name in late for column in late[name]]
        return PairData(
            read,
            content,
            read.facts.get("faults", []),
            features,
            left_out,
            self._catalogue(database.path_of(tables[SIDES[1]])),
        )

    def _catalogue(self, path: Path) -> Artifact[None]:
        """Keep the columns of the items' table, by which lists can be filtered."""
        file, spelling = self.store.inputs.identify(path), self.source.options.spelling

        def build(draft: Draft) -> None:
            import pyarrow.parquet

            from graphmill.ingest.database.guessing.columns import TablePreview
            from graphmill.ingest.database.questions.sql_rows import typed_batches

            with unchanging([file]), ExitStack() as stack:
                writer = None
                for rows in (
                    each.to_arrow() for each in typed_batches(TablePreview("items", path, spelling))
                ):
                    writer = writer or stack.enter_context(
                        pyarrow.parquet.ParquetWriter(draft / CATALOGUE, rows.schema)
                    )
                    writer.write_table(rows.cast(writer.schema))

        return self._run(
            Stage("item-columns", 1, (), [file.checksum, kind_of(path), spelling], build)
        )

    def _content(
        self, read: ReadPairs, side: str, table: Dataset | _InDatabase
    ) -> Artifact[ContentFacts]:
        """Store a side's features in a few dimensions. Its table is a dataset of nodes or a database's."""

        def build(draft: Draft) -> ContentFacts:
            import numpy as np

            from graphmill.ingest.pairs.content import table_blocks, write_content

            rows = np.load(read / f"{side}-rows.npy")
            with self.store.scratch() as scratch:
                write = partial(write_content, draft, content_file(side), rows, scratch)
                if isinstance(table, Dataset):
                    with table.open_features() as own:
                        count, width = len(own), content_width(len(own))
                        return write(lambda: (block for _, block in own.scan()), count, width)
                before = end_of(read.facts, TRAINING) if is_dated(read.facts) else NEVER
                count = table[0].tables[table[1]]["rows"]
                blocks = table_blocks(*table, before, self.budget.working // 2)
                return write(blocks, count, content_width(count))

        if isinstance(table, Dataset):
            return self._run(Stage("content", 1, [read, table.features], side, build))
        inputs = [read, *table[0].parts.values()]
        return self._run(Stage("content", 1, inputs, [side, *table[1:]], build))
