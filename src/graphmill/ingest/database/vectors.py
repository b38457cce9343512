"""Runs the stages that add a snapshot's vectors: those of its columns of text and of vectors."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from graphmill.graph.snapshot import Snapshot, VectorFacts, role_of
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.facts import vector_file
from graphmill.ingest.text.stages import Embed, TextColumn, TextPiece
from graphmill.ingest.text_encoder import NONE
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Stage, Store

if TYPE_CHECKING:
    from graphmill.runtime.arrays import Rows

Run = Callable[[Stage[VectorFacts]], Artifact[VectorFacts]]


def _stage(
    store: Store, keys: list[str], blocks: Callable[[int], Iterator["Rows"]], rows: int, kind: str
) -> Stage[VectorFacts]:
    """Return the stage that writes one column's vectors. `blocks(i)` yields those of piece i."""

    def build(draft: Draft) -> VectorFacts:
        from graphmill.graph.vector_file import VectorPiece, write_vectors

        pieces = [VectorPiece(key, partial(blocks, i)) for i, key in enumerate(keys)]
        return write_vectors(draft, pieces, rows, kind, store.earlier("vectors"))

    return Stage("vectors", 1, (), [keys, kind], build)


def _given(store: Store, database: Database, table: str, number: int) -> Stage[VectorFacts]:
    segments, file = database.segments(table), vector_file(number)

    def blocks(segment: int) -> Iterator["Rows"]:
        from graphmill.graph.row_file import RowFile

        return (rows for _, rows in RowFile(segments[segment] / file).scan())

    keys = [segment.files[file]["xxh3"] for segment in segments]
    rows = database.snapshot.tables[table]["rows"]
    return _stage(store, keys, blocks, rows, database.source.options.vector_type)


def with_vectors(
    store: Store,
    database: Database,
    hidden: Collection[str],
    embed: Embed,
    run: Run,
    only: Collection[str] | None = None,
) -> Snapshot:
    """Return the snapshot with the vectors of all tables or `only` some, but no `hidden` column's."""
    snapshot, options, parts = database.snapshot, database.source.options, {}
    for name, table in snapshot.tables.items():
        if only is not None and name not in only:
            continue
        skipped = hidden if name == options.entity else ()
        for number, column in enumerate(table["vectors"]):
            if column not in skipped:
                parts[role_of("vectors", name, column)] = run(_given(store, database, name, number))
        for number, (column, width) in enumerate(table["texts"].items()):
            if column not in skipped and options.text_encoder != NONE:
                segments = database.segments(name)
                pieces = [
                    TextPiece(s, number, i) for s in segments for i in range(s.facts["pieces"])
                ]
                text = TextColumn.of(store, pieces, width, options.text_encoder, embed)
                keys, rows = text.piece_keys, table["rows"]
                stage = _stage(store, keys, text.blocks, rows, options.vector_type)
                parts[role_of("vectors", name, column)] = run(stage)
    return replace(snapshot, parts=snapshot.parts | parts)
