"""The stages of `train relational` that read the data and the question, as tasks."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from graphmill.engines.relational.facts import (
    PathFacts,
    RelationalScoreFacts,
)
from graphmill.families.relational.facts import (
    RecencyFacts,
)
from graphmill.graph.snapshot import Snapshot
from graphmill.ingest.database import stage as databases
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.facts import (
    DatabaseFacts,
    ExampleFacts,
    GiveawayFacts,
    KeptCellFacts,
    MatchFacts,
)
from graphmill.ingest.database.questions.events import Events
from graphmill.ingest.database.schema import Schema
from graphmill.ingest.database.source import DatabaseSource
from graphmill.ingest.facts import Ids
from graphmill.objectives.facts import Labelled
from graphmill.runtime.progress import note_each
from graphmill.sampling.temporal.facts import Mask
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Stage
from graphmill.tasks.stage_task import CachedTask, Job, stage_task

if TYPE_CHECKING:
    from graphmill.ingest.database.questions.windows import Fold


@dataclass(frozen=True)
class Checked:
    faults: list[str]
    cells: Artifact[KeptCellFacts]
    proved: dict[str, dict[str, str]]
    """Two nights have shown these columns of each table to be overwritten. Each has the reason."""


@dataclass(frozen=True)
class Question:
    """A database as it was read, with the examples that are asked of it."""

    database: Database
    ids: Ids
    matches: Artifact[MatchFacts] | None
    """These entities meet `--where`, if it was given."""
    examples: Artifact[ExampleFacts]
    labelled: Labelled
    snapshot: Snapshot
    checked: Checked
    schema: Schema
    """The database's schema, with a mark on each column that was found to be filled in later."""
    masks: dict[str, Mask]
    notes: list[str]


@CachedTask
def ingest(job: Job, source: DatabaseSource) -> Artifact[DatabaseFacts]:
    record = databases.ingest_database(job.store, source, job.before_torch)
    note_each(record.facts["notes"])
    return record


@stage_task
def examples(
    job: Job,
    database: Database,
    ids: Ids,
    learned_until: int | None,
    matches: Artifact[MatchFacts] | None,
    fold: "Fold | None",
) -> Stage[ExampleFacts]:
    budget = job.before_torch
    return databases.examples_stage(job.store, database, ids, budget, learned_until, matches, fold)


@stage_task
def giveaways(
    job: Job, database: Database, examples: Artifact[ExampleFacts], labelled: Labelled
) -> Stage[GiveawayFacts]:
    def build(_: Draft) -> GiveawayFacts:
        from graphmill.ingest.database.checking.own_row import find_giveaways

        return find_giveaways(database.snapshot, database.source.entity, examples.facts, labelled)

    return Stage("giveaways", 1, [examples], None, build)


@stage_task
def paths(job: Job, question: Question, links: int, fanouts: tuple[int, ...]) -> Stage[PathFacts]:
    """Fit the encoders to the rows that training can see, and choose the paths to follow."""
    snapshot, examples = question.snapshot, question.examples.facts
    entity = question.database.source.entity
    before, hidden = examples["trained_before"], examples["hidden"]
    calendar = examples["own_time"] and not question.database.record.facts["steps"]
    periods = question.database.source.options.periods

    def build(_: Draft) -> PathFacts:
        from graphmill.sampling.temporal.paths import fit_view

        view, skipped = fit_view(snapshot, entity, before, hidden, links, fanouts, question.masks)
        view["calendar"] = calendar
        if periods:
            view["periods"] = periods
        return {"view": view, "skipped": skipped}

    parts = {role: each.key for role, each in snapshot.parts.items()}
    settings = [parts, entity, before, hidden, calendar, periods, links, fanouts, question.masks]
    return Stage("paths", 3, (), settings, build)


@stage_task
def recency(
    job: Job, question: Question, events: list[Events], scores: Artifact[RelationalScoreFacts]
) -> Stage[RecencyFacts]:
    def build(_: Draft) -> RecencyFacts:
        from graphmill.families.relational.recency import score_by_recency
        from graphmill.ingest.database.questions.population import Population

        population = Population(question.snapshot, question.database.source.options, events, None)
        return score_by_recency(population, question.labelled, scores)

    return Stage("recency", 1, [scores, question.examples], None, build)
