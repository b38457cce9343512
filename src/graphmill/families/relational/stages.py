"""The stages of `train relational` as tasks."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from graphmill.engines.relational.facts import (
    TREES,
    ChoiceFacts,
    PathFacts,
    RelationalScoreFacts,
    SummaryFacts,
    TreeFacts,
)
from graphmill.engines.relational.plan import (
    TREE_CELL_BYTES,
    Memory,
    RelationalLearning,
    RelationalProblem,
    fitting_batch,
)
from graphmill.families.relational.facts import (
    MATCHING,
    RecencyFacts,
    RelationalModelFacts,
    RelationalVersion,
)
from graphmill.families.relational.history import KEPT_CELLS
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
from graphmill.objectives.footprint import scoring_bytes
from graphmill.objectives.objective import Objective
from graphmill.objectives.threshold import Threshold
from graphmill.prediction.explanation_facts import ImportanceFacts
from graphmill.release.lineage import NewModel
from graphmill.runtime.progress import note_each
from graphmill.sampling.temporal.facts import Mask
from graphmill.store.artifacts import Artifact, Draft, Facts
from graphmill.store.store import Stage
from graphmill.store.version_facts import Trained, TrainingFacts, Version
from graphmill.tasks.assessment import Baselines
from graphmill.tasks.stage_task import CachedTask, Job, gpu_task, stage_task
from graphmill.training.loop import WEIGHTS

if TYPE_CHECKING:
    from graphmill.engines.relational.predictor import RelationalPredictor

GPU_REMEDY = "--batch-size or --fanouts"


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


@dataclass(frozen=True)
class TrainedModels:
    """The GNN, and the trees if they were trained. Validation chooses one of them, or their blend."""

    problem: RelationalProblem
    gnn: Trained
    trees: Artifact[TreeFacts] | None

    @property
    def artifacts(self) -> list[Artifact]:
        return [self.gnn, *filter(None, [self.trees])]

    def predictor(self, job: Job) -> "RelationalPredictor":
        from graphmill.engines.relational.predictor import RelationalPredictor

        problem, trees = self.problem, self.trees.path if self.trees else None
        budget = job.budget.holding(scoring_bytes(problem.labelled))
        gnn, gpu = self.gnn.path, job.gpu(GPU_REMEDY)
        return RelationalPredictor(problem.snapshot, problem.view, gnn, trees, budget, gpu)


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
) -> Stage[ExampleFacts]:
    budget = job.before_torch
    return databases.examples_stage(job.store, database, ids, budget, learned_until, matches)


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
    return Stage("paths", 2, (), settings, build)


def _memory(job: Job, problem: RelationalProblem, least_batch: int = 0) -> Memory:
    batch = max(least_batch, fitting_batch(problem.view, 2048))
    examples = problem.labelled.split.facts["train"]
    return Memory.of(job.budget, problem.snapshot, problem.view, examples, batch)


@stage_task
def summaries(job: Job, problem: RelationalProblem) -> Stage[SummaryFacts]:
    def build(draft: Draft) -> SummaryFacts:
        from graphmill.engines.relational.summaries import write_summaries

        return write_summaries(problem, _memory(job, problem), draft)

    return Stage("summaries", 2, problem.inputs, problem.view, build)


@stage_task
def trees(
    job: Job, summarized: Artifact[SummaryFacts], objective: Objective, seed: int
) -> Stage[TreeFacts]:
    def build(draft: Draft) -> TreeFacts:
        from graphmill.engines.relational.trees import write_trees
        from graphmill.objectives.task import blended_task

        rows, width = summarized.facts["train"], summarized.facts["width"]
        what = f"trees on {rows:,} examples of {width:,} columns"
        job.budget.require(TREE_CELL_BYTES * rows * width, what)
        return write_trees(summarized, blended_task(objective), seed, draft)

    return Stage("trees", 1, [summarized], [objective, seed], build)


@gpu_task
@stage_task
def train(
    job: Job, problem: RelationalProblem, plan: RelationalLearning, parent: RelationalVersion | None
) -> Stage[TrainingFacts]:
    def build(draft: Draft) -> TrainingFacts:
        from graphmill.engines.relational.trainer import RelationalTrainer

        memory = _memory(job, problem, plan.batch_size)
        with job.store.scratch() as scratch, (scratch / "batches").open("w+b") as spill:
            trainer = RelationalTrainer(problem, plan, memory, parent, job.gpu(GPU_REMEDY), spill)
            return trainer.train(job.store.work_area(stage), draft)

    inputs = [*problem.inputs, *filter(None, [parent])]
    stage = Stage("train", 1, inputs, ["relational", problem.view, problem.objective, plan], build)
    return stage


@gpu_task
@stage_task
def choose(job: Job, models: TrainedModels) -> Stage[ChoiceFacts]:
    def build(_: Draft) -> ChoiceFacts:
        from graphmill.engines.relational import scoring

        with job.store.scratch() as scratch:
            return scoring.choose(models.problem, models.predictor(job), scratch)

    return Stage("choose", 1, models.artifacts, None, build)


@gpu_task
@stage_task
def evaluate(
    job: Job,
    models: TrainedModels,
    chosen: str,
    rules: Baselines | None,
    threshold: Threshold | None,
) -> Stage[RelationalScoreFacts]:
    def build(draft: Draft) -> RelationalScoreFacts:
        from graphmill.engines.relational import scoring

        with job.store.scratch() as scratch:
            problem, predictor = models.problem, models.predictor(job)
            return scoring.evaluate(problem, predictor, chosen, rules, threshold, scratch, draft)

    inputs = [*models.artifacts, models.problem.labelled.test, *filter(None, [rules])]
    return Stage("evaluate", 2, inputs, ["relational", chosen, threshold], build)


@gpu_task
@stage_task
def importance(
    job: Job, models: TrainedModels, chosen: str, scores: Artifact[RelationalScoreFacts]
) -> Stage[ImportanceFacts]:
    def build(_: Draft) -> ImportanceFacts:
        from graphmill.families.relational.explanation import rank_columns

        return rank_columns(models.problem, models.predictor(job), chosen, scores)

    return Stage("importance", 1, [scores], None, build)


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


def new_model(
    parent: Version | None,
    question: Question,
    models: TrainedModels,
    settings: Facts,
    scores: Artifact[RelationalScoreFacts],
) -> NewModel:
    read, labelled = question.database.record.facts, question.labelled
    valid = labelled.split.facts["valid"] + labelled.split.facts["promotion"]
    graph = question.snapshot.parts | question.database.keys
    graph |= {"ids": question.ids, KEPT_CELLS: question.checked.cells}
    graph |= {MATCHING: question.matches} if question.matches else {}
    examples = question.examples.facts
    facts: RelationalModelFacts = {
        "engine": "relational",
        "settings": settings,
        **scores.facts,
        "dataset": {
            **read["summary"],
            **examples["summary"],
            "valid": valid,
            **labelled.test.facts,
        },
        "database": {
            "schema": question.schema,
            "tables": read["tables"],
            "end": read["end"],
            "steps": read["steps"],
            "health": read["health"],
        },
        "view": models.problem.view,
        "hidden": examples["hidden"],
        "own_time": examples["own_time"],
        "learned_until": examples["learned_until"],
        "faults": question.checked.faults,
        "proved": question.checked.proved,
        "notes": question.notes,
        "empty": read["empty"],
        "graph": {role: each.path.name for role, each in graph.items()},
    }

    def write(draft: Draft) -> None:
        from graphmill.release.trained_ids import write_trained

        draft.copy(models.gnn, WEIGHTS)
        draft.copy(labelled.labels, "classes.json")
        if models.trees:
            draft.copy(models.trees, TREES)
        write_trained(labelled.split, parent, draft)

    return NewModel(facts, read["files"], write)
