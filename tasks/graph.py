"""The stages that prepare a graph, whatever is then trained on it."""

from graphmill.graph.facts import PartitionFacts
from graphmill.graph.stages import feature_layout_stage, layout_stage, partition_stage
from graphmill.ingest.dataset import AVERAGING_BYTES, REORDERING_BYTES, Dataset
from graphmill.ingest.nodes import stage as datasets
from graphmill.ingest.source import NodeSource
from graphmill.runtime.progress import note
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Stage
from graphmill.tasks.stage_task import CachedTask, Job, stage_task


@CachedTask
def ingest(job: Job, source: NodeSource) -> Dataset:
    dataset = datasets.ingest(job.store, source, job.budget)
    for text in dataset.record.facts["notes"]:
        note(text)
    return dataset


@stage_task
def partition(job: Job, dataset: Dataset, parts: int) -> Stage[PartitionFacts]:
    return partition_stage(dataset.edges, parts)


@stage_task
def layout(job: Job, dataset: Dataset, parts: Artifact, by_part: bool) -> Stage:
    memory = dataset.shape.block_bytes(job.before_torch)
    return layout_stage(dataset.edges, parts, by_part, memory)


@stage_task
def feature_layout(job: Job, dataset: Dataset, graph: Artifact, dtype: str) -> Stage:
    memory = dataset.shape.block_bytes(job.before_torch, REORDERING_BYTES)
    return feature_layout_stage(dataset.rows, graph, dtype, memory)


@stage_task
def neighbor_means(job: Job, dataset: Dataset, graph: Artifact, laid_out: Artifact) -> Stage:
    def build(draft: Draft) -> None:
        from graphmill.graph.column_means import write_neighbor_means
        from graphmill.prediction.prepared_rows import open_rows

        memory = dataset.shape.block_bytes(job.before_torch, AVERAGING_BYTES)
        with job.store.scratch() as scratch:
            write_neighbor_means(open_rows(graph, laid_out), graph, draft, memory, scratch)

    return Stage("neighbor-means", 3, [laid_out, graph], None, build)
