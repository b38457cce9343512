"""The stages that sample batches, whichever network is then trained on them."""

from graphmill.families.nodes.stages import graph
from graphmill.graph.defaults import default_parts
from graphmill.graph.facts import Partition
from graphmill.ingest.dataset import PROFILING_BYTES, SAMPLING_BYTES, Dataset, Shape
from graphmill.runtime.memory import parse_size
from graphmill.sampling.facts import NeighborCacheFacts, ProfileFacts, TraceFacts
from graphmill.sampling.plan import CacheRoom, SampledBatches, SamplerInputs, Share
from graphmill.sampling.stages import neighbor_cache_stage, traces_stage
from graphmill.store.artifacts import Artifact
from graphmill.store.store import Stage
from graphmill.tasks.stage_task import Job, stage_task


@stage_task
def neighbor_cache(
    job: Job, dataset: Dataset, parts: Partition, layout: Artifact, wanted: bool
) -> Stage[NeighborCacheFacts]:
    room = dataset.shape.block_bytes(job.budget, PROFILING_BYTES) if wanted else 0
    return neighbor_cache_stage(parts, layout, min(room, 4 * dataset.edges.facts["entries"]))


@stage_task
def traces(
    job: Job,
    dataset: Dataset,
    sampler: SamplerInputs,
    caches: Artifact[ProfileFacts],
    epochs: int,
    disk: str,
) -> Stage[TraceFacts]:
    """Sample ahead of training. Workers sample their own epochs, so theirs are left out."""
    epochs = 0 if job.spread() else epochs
    cached = sampler.neighbor_cache.facts["bytes"] > 0
    room = dataset.shape.block_bytes(job.before_torch, SAMPLING_BYTES) if cached else 0
    return traces_stage(sampler, caches, epochs, parse_size(disk, "--trace-disk"), room)


def owners_of(job: Job, dataset: Dataset, parts: Partition) -> Partition:
    """Return the partition whose parts the workers own. A graph that needed none so far gets one."""
    is_whole = parts.facts["groups"] * parts.facts["parts_per_group"] == 1
    if job.workers > 1 and is_whole:
        return graph.partition(job, dataset, default_parts(dataset.shape.nodes))
    return parts


def worker_batches(
    job: Job, sampler: SamplerInputs, share: Share, cache: CacheRoom, epochs: int, disk: str
) -> SampledBatches:
    """Sample a worker's own batches, within its budget."""
    from graphmill.sampling.shares import own_batches

    nodes = sampler.partition.files["part.npy"]["bytes"] // 4
    room = Shape(nodes, 0).block_bytes(job.budget, PROFILING_BYTES)
    return own_batches(sampler, share, cache, epochs, parse_size(disk, "--trace-disk"), room)
