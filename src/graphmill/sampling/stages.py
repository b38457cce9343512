"""Defines the stages that write the neighbor cache, the caches' profile and the traces (sampled batches).

They are here, and not only among the tasks, because `graphmill.loader` runs them without Prefect.
Importing this loads no kernel.
"""

from graphmill.graph.facts import Partition
from graphmill.sampling.facts import NeighborCacheFacts, ProfileFacts, TraceFacts
from graphmill.sampling.plan import CacheRoom, SamplerInputs
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Stage


def neighbor_cache_stage(
    parts: Partition, layout: Artifact, capacity: int
) -> Stage[NeighborCacheFacts]:
    def build(draft: Draft) -> NeighborCacheFacts:
        from graphmill.sampling.neighbor_cache import write_neighbor_cache

        return write_neighbor_cache(parts, layout, capacity, draft)

    return Stage("neighbor-cache", 2, [parts, layout], capacity, build)


def profile_stage(sampler: SamplerInputs, room: CacheRoom) -> Stage[ProfileFacts]:
    def build(draft: Draft) -> ProfileFacts:
        from graphmill.sampling.profile import write_profile

        return write_profile(sampler, room, draft)

    return Stage("profile", 2, sampler.decisive, [sampler.sampling, room], build)


def batch_settings(sampler: SamplerInputs, profile: Artifact[ProfileFacts]) -> list[object]:
    """Return what decides the batches. Of the profile, only the embedding cache's nodes do."""
    return [sampler.sampling, profile.facts["members_xxh3"]]


def traces_stage(
    sampler: SamplerInputs, profile: Artifact[ProfileFacts], epochs: int, disk: int, room: int
) -> Stage[TraceFacts]:
    def build(draft: Draft) -> TraceFacts:
        from graphmill.sampling.traces import write_traces

        return write_traces(sampler, profile, epochs, disk, room, draft)

    settings = [batch_settings(sampler, profile), epochs, disk]
    return Stage("traces", 1, sampler.decisive, settings, build)
