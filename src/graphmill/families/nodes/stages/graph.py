"""The stages that prepare a graph in the store: ingest, partition, layout and neighbor means."""

from itertools import chain
from typing import Any

from graphmill.graph.facts import Partition
from graphmill.graph.stages import feature_layout_stage, layout_stage, partition_stage
from graphmill.ingest.dataset import AVERAGING_BYTES, REORDERING_BYTES, Dataset
from graphmill.ingest.nodes import stage as datasets
from graphmill.ingest.source import NodeSource
from graphmill.runtime.progress import note_each
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Stage
from graphmill.tasks.stage_task import CachedTask, Job, stage_task


@CachedTask
def ingest(job: Job, source: NodeSource) -> Dataset:
    dataset = datasets.ingest(job.store, source, job.budget)
    note_each(dataset.record.facts["notes"])
    return dataset


@CachedTask
def partition(job: Job, dataset: Dataset, parts: int) -> Partition:
    """Partition the graph. A warm start reuses a partition of these edges, or else grows the last run's."""
    # The last run may also have had a partition that only its workers used.
    last = [x for x in job.store.earlier("partition") if ("fitted" in x.facts) == (parts > 1)][:1]
    for each in chain(last, job.store.all_of("partition")) if last else ():
        if each.facts.get("made_for") == [dataset.edges.key, parts]:
            return each
    return job.store.run(partition_stage(dataset.edges, parts, *last))


@stage_task
def layout(
    job: Job, dataset: Dataset, parts: Artifact[Any], by_part: bool, in_one_run: bool = False
) -> Stage:
    """Lay the graph out. Nodes that joined a part lie at the end, unless each must be `in_one_run`."""
    memory, fitted = dataset.shape.block_bytes(job.before_torch), parts.facts.get("fitted")
    settled = fitted["nodes"] if fitted and not in_one_run else None
    return layout_stage(dataset.edges, parts, by_part, memory, settled)


@stage_task
def feature_layout(job: Job, dataset: Dataset, graph: Artifact, dtype: str) -> Stage:
    memory = dataset.shape.block_bytes(job.before_torch, REORDERING_BYTES)
    return feature_layout_stage(job.store, dataset.rows, graph, dtype, memory)


@stage_task
def neighbor_means(job: Job, dataset: Dataset, graph: Artifact, laid_out: Artifact) -> Stage:
    def build(draft: Draft) -> None:
        from graphmill.families.nodes.scoring.prepared_rows import open_rows
        from graphmill.graph.column_means import write_neighbor_means
        from graphmill.graph.refreshing import refresh_means

        memory = dataset.shape.block_bytes(job.before_torch, AVERAGING_BYTES)
        with job.store.scratch() as scratch:
            if not refresh_means(job.store, laid_out, graph, draft, memory, scratch):
                write_neighbor_means(open_rows(graph, laid_out), graph, draft, memory, scratch)

    return Stage("neighbor-means", 3, [laid_out, graph], None, build)
