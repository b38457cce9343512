"""Defines the stages of `train links` that find the columns and late columns, and runs the `pairs` stage.

Readers are imported only inside each `build`, so that a cached run does not load them.
"""

from dataclasses import replace

from graphmill.ingest.database.database import Database
from graphmill.ingest.database.schema import late_columns
from graphmill.ingest.dataset import Dataset, identify_if_quick
from graphmill.ingest.facts import Ids
from graphmill.ingest.pairs.facts import LateFacts, PairFacts, ReadPairs, RoleFacts
from graphmill.ingest.pairs.source import LinkSource
from graphmill.runtime.memory import Budget
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.inputs import InputFile, unchanging
from graphmill.store.store import Stage, Store
from graphmill.tables.file_kinds import kind_of


def identify(store: Store, source: LinkSource) -> dict[str, InputFile]:
    return {role: store.inputs.identify(path) for role, path in source.files.items()}


def roles_stage(source: LinkSource, files: dict[str, InputFile]) -> Stage[RoleFacts]:
    def build(_: Draft) -> RoleFacts:
        from graphmill.ingest.pairs.roles import find_roles

        with unchanging(files.values()):
            return find_roles(source, {role: file.checksum for role, file in files.items()})

    content = {role: [file.checksum, kind_of(file.path)] for role, file in files.items()}
    return Stage("columns", 3, (), [content, source.options], build)


def survey_pairs(store: Store, source: LinkSource) -> None:
    """Raise any error that the files' first lines show, unless the store has their `columns` stage."""
    known = identify_if_quick(store, source.files)
    if not (known and store.find(roles_stage(source, known).folder)):
        from graphmill.ingest.pairs.roles import find_roles

        find_roles(source, {})


def late_in_file_stage(pairs: ReadPairs, side: str, table: Dataset) -> Stage[LateFacts]:
    """Find the late columns in a side's file. The caller rereads the file without them, which notes each."""

    def build(_: Draft) -> LateFacts:
        from graphmill.ingest.nodes.row_sample import kept_sample
        from graphmill.ingest.pairs.late import late_in_file

        cells = kept_sample(table)
        return {"late": late_in_file(pairs, side, cells) if cells else {}, "notes": []}

    return Stage("late", 1, [pairs, table.record], side, build)


def late_in_table_stage(
    pairs: ReadPairs, side: str, database: Database, name: str
) -> Stage[LateFacts]:
    """Find the late columns in a side's database table, other than those its schema calls late or fixed."""

    def build(_: Draft) -> LateFacts:
        from graphmill.ingest.pairs.late import late_in_table

        schema = database.record.facts["schema"][name]
        settled = {*late_columns(schema), *schema.get("fixed", ())}
        found = late_in_table(pairs, side, database.snapshot, name)
        late = {column: reason for column, reason in found.items() if column not in settled}
        notes = [
            f"{name}.{column} was filled in later: {reason}. It is no feature, unless the schema lists "
            "it under fixed."
            for column, reason in late.items()
        ]
        return {"late": late, "notes": notes}

    return Stage("late", 1, [pairs, database.record], [side, name], build)


def read_pairs(
    store: Store,
    source: LinkSource,
    files: dict[str, InputFile],
    origin: Artifact[RoleFacts] | Database,
    ids: dict[str, Ids],
    budget: Budget,
) -> ReadPairs:
    """Add the `pairs` artifact to the store and, for files, a `spill` from which the next run continues.

    `ids` has, by side, the ids in that side's own table.
    """

    if not isinstance(origin, Database) and (order := origin.facts.get("order")):
        source = replace(source, options=replace(source.options, order_column=order))

    def build(draft: Draft, last: ReadPairs | None = None) -> PairFacts:
        from graphmill.ingest.pairs.build import build_pairs
        from graphmill.ingest.pairs.earlier import EarlierPairs
        from graphmill.ingest.pairs.reading import PairInputs

        inputs = PairInputs(source, files, ids, EarlierPairs(store, last) if last else None, budget)
        roles = origin if isinstance(origin, Database) else origin.facts
        with unchanging(files.values()), store.draft() as spill_draft:
            facts, spill_facts = build_pairs(inputs, roles, spill_draft, draft)
            for file in files.values():
                file.check_unchanged()
            if spill_facts:
                facts["parts"] = {"spill": store.add("spill", spill_draft, spill_facts).path.name}
        return facts

    origin_record = origin.record if isinstance(origin, Database) else origin
    stage = Stage("pairs", 3, [origin_record, *ids.values()], source.options, build)
    usable = (old for old in store.earlier("pairs") if "parts" in old.facts and not source.database)
    return store.grow(stage, next(usable, None), build)
