"""Samples one worker's batches, and chooses its caches, in that worker's scratch folder."""

from copy import copy
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from graphmill.sampling.plan import CacheRoom, SampledBatches, SamplerInputs, Share
from graphmill.sampling.profile import write_profile
from graphmill.sampling.traces import write_traces
from graphmill.store.artifacts import Artifact, Draft


def own_batches(
    inputs: SamplerInputs, share: Share, cache: CacheRoom, epochs: int, disk: int, room: int
) -> SampledBatches:
    """Do for a share what the stages `profile` and `traces` do for all. `room` is for neighbor lists."""
    lists = copy(inputs.neighbor_cache)
    lists.facts = {"bytes": min(room, lists.facts["bytes"])}
    inputs = replace(inputs, neighbor_cache=lists, share=share)
    draft = Draft(Path(mkdtemp(dir=share.worker.scratch)))
    profile = Artifact("profile", "", draft.path, write_profile(inputs, cache, draft))
    room = room if lists.facts["bytes"] else 0
    facts = write_traces(inputs, profile, epochs, disk // share.worker.world_size, room, draft)
    return SampledBatches(inputs, profile, Artifact("traces", "", draft.path, facts))
