"""The stages of knowledge-graph embeddings."""

import time
from dataclasses import asdict, replace

from graphmill.ingest.source import SPLITS
from graphmill.ingest.triple_dataset import ENTITIES, RELATIONS, index_triples
from graphmill.ingest.triple_source import TripleSource
from graphmill.kge.plan import Plan
from graphmill.runtime.progress import note
from graphmill.store import registry
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.keys import key_of
from graphmill.store.store import Stage
from graphmill.tasks.stage_task import CachedTask, Job, stage_task

SPLIT_FILES = [f"{split}.npy" for split in SPLITS]


@CachedTask
def index(job: Job, source: TripleSource) -> Artifact:
    indexed = index_triples(job.store, source, job.budget)
    for text in indexed["notes"]:
        note(text)
    return indexed


@stage_task
def bucket(job: Job, indexed: Artifact, partitions: int) -> Stage:
    def build(draft: Draft) -> None:
        from graphmill.kge.buckets import write_buckets

        write_buckets(indexed, partitions, draft)

    return Stage("bucket", 1, [indexed], partitions, build)


@stage_task
def train(job: Job, indexed: Artifact, buckets: Artifact, plan: Plan) -> Stage:
    def build(draft: Draft) -> None:
        from graphmill.kge import trainer

        with job.store.scratch() as scratch:
            trainer.train(indexed, buckets, plan, job.store.work_area(stage), scratch, draft)

    stage = Stage("train", 1, [buckets], [asdict(plan.layout), asdict(plan.learning)], build)
    return stage


@stage_task
def merge(job: Job, trained: Artifact, plan: Plan) -> Stage:
    def build(draft: Draft) -> None:
        from graphmill.kge.tables import merge_shards

        merge_shards(trained, plan.layout, draft)

    return Stage("merge", 1, [trained], None, build)


@stage_task
def evaluate(job: Job, indexed: Artifact, merged: Artifact, plan: Plan) -> Stage:
    counts = {split: min(indexed[split], plan.eval_triples) for split in SPLITS[1:]}

    def build(draft: Draft) -> None:
        from graphmill.kge import evaluation
        from graphmill.kge.tables import Tables

        tables = Tables(merged.path, plan.layout.merged())
        known = [indexed / name for name in SPLIT_FILES]
        draft.facts["evaluated_triples"] = counts
        draft.facts["metrics"] = {
            split: evaluation.evaluate(
                tables, indexed / f"{split}.npy", count, known, job.budget.working
            )
            for split, count in counts.items()
        }

    return Stage("evaluate", 1, [merged], counts, build)


@CachedTask
def register(
    job: Job,
    name: str,
    indexed: Artifact,
    trained: Artifact,
    merged: Artifact,
    scores: Artifact,
    plan: Plan,
) -> Artifact:
    start, layout = time.perf_counter(), plan.layout
    shape = {key: getattr(layout, key) for key in ("p", "q", "width", "partitions", "workers")}
    facts = scores.facts | {
        "engine": "kge",
        "dataset": indexed["summary"],
        "integer_names": indexed["integer_names"],
        "layout": asdict(layout.merged()),
        "settings": shape | asdict(plan.learning),
    }

    def fill(draft: Draft) -> None:
        for file in (ENTITIES, RELATIONS, *SPLIT_FILES):
            draft.adopt(indexed, file)
        for kind in ("entities", "relations", "gates"):
            draft.adopt(merged, layout.merged().file(kind))
        draft.facts |= facts | trained.facts

    version = registry.register(job.store, name, key_of(scores.key, facts), fill)
    return replace(version, seconds=time.perf_counter() - start)
