"""The stages that read pairs. Finding their artifacts imports no reader."""

from collections.abc import Iterable

from graphmill.ingest.database.database import Database
from graphmill.ingest.dataset import identify_if_quick
from graphmill.ingest.facts import Ids
from graphmill.ingest.pairs.facts import PairFacts, RoleFacts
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

    return Stage("columns", 1, (), [_content(files, files), source.options], build)


def survey_pairs(store: Store, source: LinkSource) -> None:
    """Check the files' first lines, unless the store shows that they have passed."""
    known = identify_if_quick(store, source.files)
    if not (known and store.find(roles_stage(source, known).folder)):
        from graphmill.ingest.pairs.roles import find_roles

        find_roles(source, {})


def pairs_stage(
    store: Store,
    source: LinkSource,
    files: dict[str, InputFile],
    origin: Artifact[RoleFacts] | Database,
    ids: dict[str, Ids],
    budget: Budget,
) -> Stage[PairFacts]:
    """`ids` has, by side, the ids in a table of that side's own."""

    def build(draft: Draft) -> PairFacts:
        from graphmill.ingest.pairs.build import build_pairs

        checksums = {role: file.checksum for role, file in files.items()}
        told = origin if isinstance(origin, Database) else origin.facts
        with unchanging(files.values()), store.scratch() as scratch:
            facts = build_pairs(source, told, ids, checksums, budget, scratch, draft)
        for file in files.values():
            file.check_unchanged()
        return facts

    first = origin.record if isinstance(origin, Database) else origin
    return Stage("pairs", 1, [first, *ids.values()], source.options, build)
