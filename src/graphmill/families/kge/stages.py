"""The stages of `train kge` as tasks, each of which stores an artifact, and the version that they make."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from graphmill.assessment.facts import AssessedFacts
from graphmill.blending.facts import MODEL, sample_file
from graphmill.engines.kge.facts import RankingFacts
from graphmill.engines.kge.plan import KgePlan
from graphmill.families.kge.facts import KgeModelFacts
from graphmill.ingest.facts import EntityTable, Index, IndexFacts
from graphmill.ingest.source import SPLITS
from graphmill.ingest.triples.layout import ENTITIES, INHERITED, LESSON, RELATIONS, UNDATED
from graphmill.ingest.triples.source import EntitySource, TripleSource
from graphmill.ingest.triples.stage import describe_entities, index_triples
from graphmill.release.lineage import NewModel
from graphmill.runtime.progress import note, note_each
from graphmill.store import registry
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Stage
from graphmill.store.version_facts import Trained, TrainingFacts, Version
from graphmill.tasks.stage_task import CachedTask, Job, gpu_task, stage_task
from graphmill.training.loop import epochs_of

if TYPE_CHECKING:
    from graphmill.runtime.arrays import Array

SPLIT_FILES = [f"{split}.npy" for split in SPLITS]
COMPARED = 1 << 14
"""The model and its baseline are compared on this many triples of a split at most."""


@dataclass(frozen=True)
class Triples:
    """The triples as they were read, with the table of entities if the job uses one."""

    index: Index
    as_read: Index
    """This is the index before it was aligned with any parent."""
    table: EntityTable | None = None
    table_path: Path | None = None


@dataclass(frozen=True)
class Embeddings:
    """Trained embeddings, before they are evaluated and registered."""

    plan: KgePlan
    shards: Trained
    merged: Artifact


@CachedTask
def index(job: Job, source: TripleSource) -> Index:
    indexed = index_triples(job.store, source, job.budget)
    note_each(indexed.facts["notes"])
    return indexed


@CachedTask
def entities(job: Job, table: EntitySource, encoding: str | None, indexed: Index) -> EntityTable:
    described = describe_entities(job.store, table, encoding, indexed, job.budget)
    note_each(described.facts["notes"])
    return described


@stage_task
def align(job: Job, indexed: Index, parent: Version) -> Stage[IndexFacts]:
    def build(draft: Draft) -> IndexFacts:
        from graphmill.families.kge.history import write_aligned_index

        facts = write_aligned_index(indexed, parent, job.budget, draft)
        if count := facts["set_aside"]:
            learned = f"{registry.reference(parent)} has learned them"
            text = f"{count:,} validation or test triples stay in training, since {learned}."
            note(text)
            facts["notes"] = [*facts["notes"], text]
        return facts

    return Stage("align", 2, [indexed, parent], None, build)


def lesson_size(indexed: Index, epochs: int) -> int | None:
    """Return how many triples an epoch has, if it takes only the new ones and a share of the rest.

    Each epoch takes the same ones, so a longer run goes over all.
    """
    return indexed.facts.get("lesson") if epochs <= 2 else None


@stage_task
def bucket(job: Job, indexed: Index, plan: KgePlan) -> Stage:
    partitions, is_lesson = plan.layout.partitions, bool(lesson_size(indexed, plan.learning.epochs))

    def build(draft: Draft) -> None:
        from graphmill.engines.kge.buckets import write_buckets

        write_buckets(indexed, partitions, draft, LESSON if is_lesson else SPLIT_FILES[0])

    return Stage("bucket", 1, [indexed], [partitions, LESSON] if is_lesson else partitions, build)


@gpu_task
@stage_task
def train(
    job: Job, indexed: Index, buckets: Artifact, plan: KgePlan, parent: Version | None
) -> Stage[TrainingFacts]:
    def build(draft: Draft) -> TrainingFacts:
        from graphmill.engines.kge import trainer

        place = job.place(plan.layout.workers, "--gpu-memory or --batch-size")
        work = job.store.work_area(stage)
        return trainer.train(indexed, buckets, plan, parent, work, place, draft)

    stage = Stage("train", 1, [buckets], [plan.layout, plan.learning, *job.rounding], build)
    return stage


@stage_task
def merge(job: Job, trained: Artifact, plan: KgePlan) -> Stage:
    def build(draft: Draft) -> None:
        from graphmill.engines.kge.tables import merge_shards

        merge_shards(trained, plan.layout, draft)

    return Stage("merge", 1, [trained], None, build)


def _counted(job: Job, indexed: Index, most: int) -> dict[str, tuple["Array", "Array"]]:
    """Return the first triples of each held-out split, and their ranks by counting."""
    import numpy as np

    from graphmill.engines.kge.counting import FrequencyBaseline

    counting = FrequencyBaseline(indexed / "train.npy", indexed.facts["summary"]["entities"])
    known = [indexed / name for name in SPLIT_FILES]
    held = {x: np.array(np.load(indexed / f"{x}.npy", mmap_mode="r")[:most]) for x in SPLITS[1:]}
    return {x: (y, counting.ranks(y, known, job.budget.working)) for x, y in held.items()}


@gpu_task
@stage_task
def evaluate(job: Job, indexed: Index, fitted: Embeddings, may_count: bool) -> Stage[RankingFacts]:
    """Store the held-out triples' filtered ranks. With `may_count`, counting answers if it clearly wins."""
    plan, merged, epochs = fitted.plan, fitted.merged, epochs_of(fitted.shards.facts)
    held = {"valid": indexed.facts["valid"], "test": indexed.facts["test"]}
    counts = {split: min(count, plan.eval_triples) for split, count in held.items()}

    def build(draft: Draft) -> RankingFacts:
        import numpy as np

        from graphmill.engines.kge import evaluation
        from graphmill.engines.kge.tables import EmbeddingTables
        from graphmill.families.kge.stand_in import winner_on_triples
        from graphmill.prediction.stored_names import StoredNames

        tables = EmbeddingTables(merged.path, plan.layout.merged())
        known = [indexed / name for name in SPLIT_FILES]
        by_split = {
            split: evaluation.evaluate(
                tables, indexed / f"{split}.npy", count, known, job.budget.working, job.gpu()
            )
            for split, count in counts.items()
        }
        best, most = max(x.valid_score or 0 for x in epochs), min(COMPARED, plan.eval_triples)
        limits = most, job.budget.working, job.gpu()
        winner = winner_on_triples(indexed, tables, best, *limits) if may_count else None
        if winner:
            for split, (triples, ranks) in _counted(job, indexed, plan.eval_triples).items():
                winner["trained_metrics"][split] = evaluation.rank_metrics(by_split[split][0])
                by_split[split] = ranks, evaluation.by_relation(triples, ranks)
        rows = by_split["test"][1] or by_split["valid"][1]
        relations = np.array(list(rows), np.int64)
        names = StoredNames(indexed / RELATIONS, False).take(relations).to_pylist()
        for split, (ranks, _) in by_split.items():
            np.save(draft / sample_file(MODEL, split), ranks[:COMPARED])
        facts: RankingFacts = {
            "evaluated_triples": counts,
            "metrics": {x: evaluation.rank_metrics(ranks) for x, (ranks, _) in by_split.items()},
            "breakdown": [
                {"relation": name} | row for name, row in zip(names, rows.values(), strict=True)
            ],
        }
        if winner:
            facts["stand_in"] = winner
        return facts

    return Stage("evaluate", 3, [merged], [counts, may_count], build)


@stage_task
def baselines(job: Job, indexed: Index, plan: KgePlan) -> Stage:
    most = min(COMPARED, plan.eval_triples)

    def build(draft: Draft) -> None:
        import numpy as np

        for split, (_, ranks) in _counted(job, indexed, most).items():
            np.save(draft / sample_file("counting", split), ranks)

    return Stage("baselines", 1, [indexed], ["counting", most], build)


@stage_task
def assess(
    job: Job, indexed: Index, scores: Artifact[RankingFacts], rules: Artifact
) -> Stage[AssessedFacts]:
    def build(_: Draft) -> AssessedFacts:
        from graphmill.families.kge.assessment import assess_triples

        return {"assessment": assess_triples(indexed, scores, rules)}

    return Stage("assess", 1, [scores, rules], None, build)


def new_model(
    parent: Version | None, triples: Triples, fitted: Embeddings, scores: Artifact[RankingFacts]
) -> NewModel:
    indexed, table = triples.index, triples.table
    plan, layout = fitted.plan, fitted.plan.layout
    shape = {key: getattr(layout, key) for key in ("p", "q", "width", "partitions", "workers")}
    facts: KgeModelFacts = {
        "evaluated_triples": scores.facts["evaluated_triples"],
        "metrics": scores.facts["metrics"],
        "breakdown": scores.facts["breakdown"],
        "engine": "kge",
        "dataset": indexed.facts["summary"],
        "integer_names": indexed.facts["integer_names"],
        "kinds": indexed.facts["kinds"],
        "layout": asdict(layout.merged()),
        "settings": shape | asdict(plan.learning),
    }
    if "stand_in" in scores.facts:
        facts["stand_in"] = scores.facts["stand_in"]
    if table:
        facts["entity_columns"] = table.facts["columns"]

    def write(draft: Draft) -> None:
        for file in (ENTITIES, RELATIONS, *SPLIT_FILES, *([INHERITED] if parent else [])):
            draft.adopt(indexed, file)
        if (undated := f"{UNDATED}.npy") in triples.as_read.files:
            draft.adopt(triples.as_read, undated)
        for artifact in filter(None, (fitted.merged, table)):
            for file in artifact.files:
                draft.adopt(artifact, file)

    model = NewModel(facts, indexed.facts["files"], write)
    if table and triples.table_path:
        # The table counts by what it gave the entities, so an edit that changes none makes no version.
        model.identity.append({name: file["xxh3"] for name, file in table.files.items()})
        path = str(triples.table_path.resolve())
        model.further_data["entities"] = {"path": path, "xxh3": table.facts["checksum"]}
    return model
