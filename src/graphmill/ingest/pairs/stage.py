"""The stages that read pairs. Finding their artifacts imports no reader."""

from collections.abc import Iterable

from graphmill.ingest.database.database import Database
from graphmill.ingest.dataset import identify_if_quick
from graphmill.ingest.facts import Ids
from graphmill.ingest.pairs.facts import PairFacts, ReadPairs, RoleFacts
from graphmill.ingest.pairs.source import LinkSource
from graphmill.ingest.sources.file_kinds import kind_of
from graphmill.runtime.memory import Budget
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.inputs import InputFile, unchanging
from graphmill.store.store import Stage, Store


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

        earlier = EarlierPairs(store, last) if last else None
        told = origin if isinstance(origin, Database) else origin.facts
        with unchanging(files.values()), store.draft() as kept:
            facts, spill = build_pairs(source, told, ids, files, earlier, budget, kept, draft)
            for file in files.values():
                file.check_unchanged()
            if spill:
                facts["parts"] = {"spill": store.add("spill", kept, spill).path.name}
        return facts

    first = origin.record if isinstance(origin, Database) else origin
    stage = Stage("pairs", 2, [first, *ids.values()], source.options, build)
    kept = (x for x in store.earlier("pairs") if "parts" in x.facts and not source.database)
    return store.grow(stage, next(kept, None), build)
