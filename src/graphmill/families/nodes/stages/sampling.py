"""The stages that sample batches, whichever network is then trained on them."""

from graphmill.graph.facts import Partition
from graphmill.ingest.dataset import PROFILING_BYTES, SAMPLING_BYTES, Dataset
from graphmill.runtime.memory import parse_size
from graphmill.sampling.facts import NeighborCacheFacts, ProfileFacts, TraceFacts
from graphmill.sampling.plan import SamplerInputs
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
    cached = sampler.neighbor_cache.facts["bytes"] > 0
    room = dataset.shape.block_bytes(job.before_torch, SAMPLING_BYTES) if cached else 0
    return traces_stage(sampler, caches, epochs, parse_size(disk, "--trace-disk"), room)
