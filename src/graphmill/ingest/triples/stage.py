"""Runs the `index` and `entities` stages, which read triples into the store. Cached runs load no reader."""

import time
from functools import partial

from graphmill.ingest.dataset import identify_if_quick
from graphmill.ingest.facts import EntityTable, EntityTableFacts, Index, IndexFacts
from graphmill.ingest.triples.layout import BUFFER_BYTES, VERSION
from graphmill.ingest.triples.source import EntitySource, TripleSource
from graphmill.runtime.memory import MIB, Budget
from graphmill.store.artifacts import Draft
from graphmill.store.inputs import InputFile, unchanging
from graphmill.store.store import Stage, Store
from graphmill.tables.file_kinds import kind_of


def _build(
    store: Store,
    source: TripleSource,
    files: dict[str, InputFile],
    budget: Budget,
    draft: Draft,
    earlier: Index | None = None,
) -> IndexFacts:
    from graphmill.ingest.triples.index import build_index

    with unchanging(files.values()), store.scratch() as scratch:
        facts = build_index(source, files, earlier, budget, scratch, draft)
    for file in files.values():
        file.check_unchanged()
    return facts


def _stage(
    store: Store, source: TripleSource, files: dict[str, InputFile], budget: Budget
) -> Stage[IndexFacts]:
    build = partial(_build, store, source, files, budget)
    content = {split: [file.checksum, kind_of(file.path)] for split, file in files.items()}
    return Stage("index", VERSION, (), [content, source.options], build)


def _with_notes(index: Index, source: TripleSource) -> Index:
    index.facts["notes"] += source.notes
    return index


def survey_triples(store: Store, source: TripleSource, budget: Budget) -> Index | None:
    """Return the index if the store has it. Otherwise check the files' first lines, and the budget."""
    known = identify_if_quick(store, source.files)
    if known and (index := store.find(_stage(store, source, known, budget).folder)):
        return _with_notes(index, source)
    from graphmill.ingest.triples.index import open_files

    open_files(source)
    if source.entities and source.entities.required:
        from graphmill.ingest.triples.entity_file import EntityReader

        EntityReader(source.entities.path, source.options.encoding, source.entities.separator)
    budget.require(BUFFER_BYTES + 16 * MIB, "reading triples")
    return None


def index_triples(store: Store, source: TripleSource, budget: Budget) -> Index:
    """Read the files into the store, unless they are there already."""
    start = time.perf_counter()
    files = {split: store.inputs.identify(path) for split, path in source.files.items()}
    given, earlier = (store, source, files, budget), next(iter(store.earlier("index")), None)
    index = store.grow(_stage(*given), earlier, partial(_build, *given))
    for file in files.values():
        store.inputs.remember(file)
    return _with_notes(index, source).since(start)


def describe_entities(
    store: Store, table: EntitySource, encoding: str | None, index: Index, budget: Budget
) -> EntityTable:
    """Give the index's entities their names and kinds from the user's table, unless the store has them."""
    start, file = time.perf_counter(), store.inputs.identify(table.path)

    def build(draft: Draft) -> EntityTableFacts:
        from graphmill.ingest.triples.entity_table import build_entity_table

        with unchanging([file]), store.scratch() as scratch:
            checksum = file.checksum
            facts = build_entity_table(table, encoding, checksum, index, budget, scratch, draft)
        file.check_unchanged()
        return facts

    content = [file.checksum, table.path.name, table.required, encoding, table.separator]
    described = store.run(Stage("entities", 2, [index], content, build))
    store.inputs.remember(file)
    return described.since(start)
