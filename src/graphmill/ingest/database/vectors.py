"""Adding to a snapshot the vectors of its columns of text, and of its columns of vectors."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from graphmill.graph.snapshot import Snapshot, VectorFacts, role_of
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.facts import vector_file
from graphmill.ingest.sources.text_encoder import NONE
from graphmill.ingest.text.stages import Embed, Piece, TextColumn
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Stage, Store

if TYPE_CHECKING:
    from graphmill.runtime.arrays import Rows

Run = Callable[[Stage[VectorFacts]], Artifact[VectorFacts]]


def _stage(
    content: object, blocks: Callable[[], Iterator["Rows"]], rows: int, kind: str
) -> Stage[VectorFacts]:
    def build(draft: Draft) -> VectorFacts:
        from graphmill.graph.vector_file import write_vectors

        return write_vectors(draft, blocks(), rows, kind)

    return Stage("vectors", 1, (), [content, kind], build)


def _given(database: Database, table: str, number: int) -> Stage[VectorFacts]:
    segments, file = database.segments(table), vector_file(number)

    def blocks() -> Iterator["Rows"]:
        from graphmill.graph.row_file import RowFile

        return (rows for each in segments for _, rows in RowFile(each / file).scan())

    content, rows = (
        [each.files[file]["xxh3"] for each in segments],
        database.snapshot.tables[table]["rows"],
    )
    return _stage(content, blocks, rows, database.source.options.vector_type)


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
                parts[role_of("vectors", name, column)] = run(_given(database, name, number))
        for number, (column, width) in enumerate(table["texts"].items()):
            if column not in skipped and options.text_encoder != NONE:
                pieces = [
                    Piece(x, number, i)
                    for x in database.segments(name)
                    for i in range(x.facts["pieces"])
                ]
                text = TextColumn.of(store, pieces, width, options.text_encoder, embed)
                stage = _stage(text.key, text.blocks, table["rows"], options.vector_type)
                parts[role_of("vectors", name, column)] = run(stage)
    return replace(snapshot, parts=snapshot.parts | parts)
