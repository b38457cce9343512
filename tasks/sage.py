"""GraphSAGE's own stages."""

import shutil
import time
from dataclasses import asdict, replace

from graphmill.ingest.dataset import Dataset
from graphmill.ingest.source import NodeSource
from graphmill.quantize.config import CODEBOOK_FILES
from graphmill.runtime.memory import parse_size
from graphmill.sage.plan import Plan
from graphmill.sage.prepared import WEIGHTS, CacheRoom, Prepared, SamplerInputs, TrainingInputs
from graphmill.store import registry
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.keys import key_of
from graphmill.store.store import Stage
from graphmill.tasks.stage_task import CachedTask, Job, stage_task


@stage_task
def neighbor_cache(
    job: Job, dataset: Dataset, parts: Artifact, graph: Artifact, plan: Plan
) -> Stage:
    room = dataset.shape.block_bytes(job.budget) // 2 if plan.config.neighbor_cache else 0
    capacity = min(room, 4 * dataset["edges"]["entries"])

    def build(draft: Draft) -> None:
        from graphmill.sage.neighbor_cache import write_neighbor_cache

        write_neighbor_cache(parts, graph, capacity, draft)

    return Stage("neighbor-cache", 1, [parts, graph], capacity, build)


@stage_task
def profile(job: Job, dataset: Dataset, sampler: SamplerInputs, plan: Plan) -> Stage:
    room = CacheRoom(
        total=plan.cache_bytes(job.budget),
        row_bytes=plan.row_bytes(dataset.shape.width) if plan.config.feature_cache else 0,
        embedding_bytes=4 * plan.learning.hidden + 8,
        alpha=plan.config.alpha,
    )

    def build(draft: Draft) -> None:
        from graphmill.sage.profile import write_profile

        write_profile(sampler, room, draft)

    return Stage("profile", 1, sampler.decisive, [asdict(plan.sampling), asdict(room)], build)


def _batch_settings(plan: Plan, caches: Artifact) -> list[object]:
    """Of the profile, only the embedding cache's members change the batches."""
    return [asdict(plan.sampling), caches["members_xxh3"]]


@stage_task
def traces(job: Job, sampler: SamplerInputs, caches: Artifact, plan: Plan) -> Stage:
    epochs, disk = plan.learning.epochs, parse_size(plan.config.trace_disk, "--trace-disk")

    def build(draft: Draft) -> None:
        from graphmill.sage.traces import write_traces

        write_traces(sampler, caches, epochs, disk, draft)

    return Stage(
        "traces", 1, sampler.decisive, [_batch_settings(plan, caches), epochs, disk], build
    )


@stage_task
def train(job: Job, inputs: TrainingInputs, plan: Plan) -> Stage:
    def build(draft: Draft) -> None:
        from graphmill.models.prepared_rows import first_layer_rows
        from graphmill.sage.trainer import Trainer

        with job.store.scratch() as scratch:
            rows = first_layer_rows(inputs.prepared)
            Trainer(inputs, rows, plan, job.store.work_area(stage), scratch).train(draft)

    # The switches that change only speed are in the key too, since the artifact holds timings.
    config = plan.config
    switches = [config.neighbor_cache, config.feature_cache, config.packing, config.overlap]
    sources = [*inputs.prepared.artifacts, inputs.labels, inputs.traces]
    stage = Stage("train", 1, sources, [asdict(plan.learning), plan.shared_masks, switches], build)
    return stage


@stage_task
def evaluate(job: Job, dataset: Dataset, prepared: Prepared, trained: Artifact) -> Stage:
    def build(draft: Draft) -> None:
        from graphmill.models.prepared_rows import first_layer_rows
        from graphmill.sage.evaluation import evaluate

        with job.store.scratch() as scratch:
            rows, memory = first_layer_rows(prepared), dataset.shape.block_bytes(job.budget)
            draft.facts["metrics"] = evaluate(
                prepared.layout, rows, trained, dataset.parts, scratch, memory
            )

    return Stage("evaluate", 1, [trained, dataset["test"]], None, build)


@CachedTask
def register(
    job: Job,
    name: str,
    source: NodeSource,
    dataset: Dataset,
    prepared: Prepared,
    trained: Artifact,
    scores: Artifact,
    plan: Plan,
) -> Artifact:
    start, options = time.perf_counter(), source.options
    graph = {
        "ids": dataset["ids"],
        "layout": prepared.layout,
        "features": prepared.features,
        "means": prepared.means,
    }
    facts = {
        "engine": "sage",
        "dataset": dataset.record["summary"],
        "metrics": scores["metrics"],
        "settings": asdict(plan.sampling)
        | asdict(plan.learning)
        | {"layers": plan.sampling.layers, "feature_type": plan.feature_type},
        "read": {
            "id_column": options.id_column,
            "label_column": options.label_column,
            "directed": options.directed,
            "feature_columns": dataset.record["feature_columns"],
        },
        "quantization": prepared.features.facts.get("scheme"),
        "graph": {role: each.path.name for role, each in graph.items() if each},
    }

    def fill(draft: Draft) -> None:
        shutil.copyfile(trained / WEIGHTS, draft / WEIGHTS)
        shutil.copyfile(dataset["labels"] / "classes.json", draft / "classes.json")
        for file in CODEBOOK_FILES if facts["quantization"] else ():
            shutil.copyfile(prepared.features / file, draft / file)
        draft.facts |= facts | trained.facts

    version = registry.register(job.store, name, key_of(scores.key, facts), fill)
    return replace(version, seconds=time.perf_counter() - start)
