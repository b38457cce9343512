"""Defines the stages that read pairs. Finding their artifacts imports no reader."""

from collections.abc import Iterable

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


def _content(files: dict[str, InputFile], roles: Iterable[str]) -> dict[str, list[str]]:
    return {role: [files[role].checksum, kind_of(files[role].path)] for role in roles}


def identify(store: Store, source: LinkSource) -> dict[str, InputFile]:
    return {role: store.inputs.identify(path) for role, path in source.files.items()}


def roles_stage(source: LinkSource, files: dict[str, InputFile]) -> Stage[RoleFacts]:
    def build(_: Draft) -> RoleFacts:
        from graphmill.ingest.pairs.roles import find_roles

        with unchanging(files.values()):
            return find_roles(source, {role: file.checksum for role, file in files.items()})

    return Stage("columns", 2, (), [_content(files, files), source.options], build)


def survey_pairs(store: Store, source: LinkSource) -> None:
    """Check the files' first lines, unless the store shows that they have passed."""
    known = identify_if_quick(store, source.files)
    if not (known and store.find(roles_stage(source, known).folder)):
        from graphmill.ingest.pairs.roles import find_roles

        find_roles(source, {})


def late_in_file_stage(pairs: ReadPairs, side: str, table: Dataset) -> Stage[LateFacts]:
    """Test the columns of a file of users, items or nodes. Reading it without them makes the notes."""

    def build(_: Draft) -> LateFacts:
        from graphmill.ingest.nodes.row_sample import kept_sample
        from graphmill.ingest.pairs.late import late_in_file

        cells = kept_sample(table)
        return {"late": late_in_file(pairs, side, cells) if cells else {}, "notes": []}

    return Stage("late", 1, [pairs, table.record], side, build)


def late_in_table_stage(
    pairs: ReadPairs, side: str, database: Database, name: str
) -> Stage[LateFacts]:
    """Test the columns of a database's table that its schema says nothing of."""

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
    """Read the pairs into the store. `ids` has, by side, the ids in a table of that side's own."""

    def build(draft: Draft, last: ReadPairs | None = None) -> PairFacts:
        from graphmill.ingest.pairs.build import build_pairs
        from graphmill.ingest.pairs.earlier import EarlierPairs
        from graphmill.ingest.pairs.reading import PairInputs

        inputs = PairInputs(source, files, ids, EarlierPairs(store, last) if last else None, budget)
        layout = origin if isinstance(origin, Database) else origin.facts
        with unchanging(files.values()), store.draft() as kept:
            facts, spill = build_pairs(inputs, layout, kept, draft)
            for file in files.values():
                file.check_unchanged()
            if spill:
                facts["parts"] = {"spill": store.add("spill", kept, spill).path.name}
        return facts

    first = origin.record if isinstance(origin, Database) else origin
    stage = Stage("pairs", 2, [first, *ids.values()], source.options, build)
    kept = (old for old in store.earlier("pairs") if "parts" in old.facts and not source.database)
    return store.grow(stage, next(kept, None), build)
