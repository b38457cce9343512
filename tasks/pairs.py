"""The stages that read pairs, and the features of their ends."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from graphmill.engines.links.plan import content_width
from graphmill.graph.pair_facts import SIDES, TRAINING, content_file, end_of
from graphmill.graph.snapshot import NEVER, Snapshot
from graphmill.ingest.database import stage as databases
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.facts import DatabaseFacts
from graphmill.ingest.database.source import DatabaseSource
from graphmill.ingest.dataset import Dataset
from graphmill.ingest.facts import Ids
from graphmill.ingest.pairs import stage as stages
from graphmill.ingest.pairs.facts import ContentFacts, ReadPairs, RoleFacts
from graphmill.ingest.pairs.source import LinkSource
from graphmill.runtime.progress import note
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Stage
from graphmill.tasks.stage_task import CachedTask, Job, stage_task

SIDE_OF = {"nodes": SIDES[1], "users": SIDES[0], "items": SIDES[1]}


@dataclass(frozen=True)
class PairData:
    """The pairs as they were read, and by side the features of those ends that have any."""

    pairs: ReadPairs
    content: dict[str, Artifact[ContentFacts]]


def _noted(artifact: Artifact[Any]) -> Artifact[Any]:
    for text in artifact.facts["notes"]:
        note(text)
    return artifact


@CachedTask
def columns(job: Job, source: LinkSource) -> Artifact[RoleFacts]:
    roles = job.store.run(stages.roles_stage(source, stages.identify(job.store, source)))
    roles.facts["notes"] += source.notes
    return _noted(roles)


@CachedTask
def ingest(job: Job, source: DatabaseSource) -> Artifact[DatabaseFacts]:
    return _noted(databases.ingest_database(job.store, source, job.budget))


def seen_from(database: Database, table: str) -> Database:
    """Return the database with another of its tables as the entity."""
    options = replace(database.source.options, entity=table)
    return replace(database, source=replace(database.source, options=options))


@CachedTask
def pairs(
    job: Job, source: LinkSource, origin: Artifact[RoleFacts] | Database, ids: dict[str, Ids]
) -> ReadPairs:
    files = stages.identify(job.store, source)
    read = stages.read_pairs(job.store, source, files, origin, ids, job.budget)
    for file in files.values():
        job.store.inputs.remember(file)
    note(read.facts["split"])
    return _noted(read)


@stage_task
def content(
    job: Job, read: ReadPairs, side: str, table: Dataset | tuple[Snapshot, str]
) -> Stage[ContentFacts]:
    """Reduce the features of a side's table, which is a dataset of nodes or one of a database's."""

    def build(draft: Draft) -> ContentFacts:
        import numpy as np

        from graphmill.ingest.pairs.content import table_blocks, write_content

        rows = np.load(read / f"{side}-rows.npy")
        with job.store.scratch() as scratch:
            write = partial(write_content, draft, content_file(side), rows, scratch)
            if isinstance(table, Dataset):
                with table.open_features() as own:
                    return write(
                        lambda: (x for _, x in own.scan()), len(own), content_width(len(own))
                    )
            before = end_of(read.facts, TRAINING) if read.facts["timed"] else NEVER
            count, blocks = (
                table[0].tables[table[1]]["rows"],
                table_blocks(*table, before, job.budget.working // 2),
            )
            return write(blocks, count, content_width(count))

    if isinstance(table, Dataset):
        return Stage("content", 1, [read, table.features], side, build)
    return Stage("content", 1, [read, *table[0].parts.values()], [side, table[1]], build)
