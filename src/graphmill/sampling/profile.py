"""Samples one epoch, and writes to a draft which nodes the feature and embedding caches are to hold.

Worth is counted in feature rows not read, never in seconds, so the same job gets the same caches.
"""

import numpy as np

from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.kernels.radix import sorting
from graphmill.sampling.epochs import PROFILE_STREAM, EpochSampler
from graphmill.sampling.facts import ProfileFacts
from graphmill.sampling.history import NEVER
from graphmill.sampling.plan import CacheRoom, SamplerInputs
from graphmill.store.artifacts import Draft
from graphmill.store.keys import checksum

HOT, HOTTEST, EMBEDDING_NODES = "hot_rows.npy", "gpu_rows.npy", "embedding_members.npy"
"""These list the nodes in the host's feature cache, in the GPU's, and in the embedding cache."""
LEAST_HITS = 0.1
"""A feature cache that would serve less than this share of the rows does not repay its filling."""


def count_uses(sampler: EpochSampler) -> tuple[Array, Array]:
    """Return, for each node, the rows that caching its features, or its embedding, saves in an epoch."""
    nodes, staleness = sampler.lists.graph.nodes, sampler.sampling.staleness
    uses, reads = np.zeros(nodes, np.float32), np.zeros(nodes, np.float32)
    written = np.full(nodes, NEVER, np.int32)
    rows = inputs = 0
    for step, batch in enumerate(sampler.epoch(0, np.empty(0, np.int32), PROFILE_STREAM)):
        outer = batch.outer.neighbors
        needed = np.union1d(batch.nodes, outer) if len(outer) else batch.nodes
        uses[needed] += 1
        if staleness:
            last = batch.nodes[: batch.last_layer_inputs]
            fresh = step - written[last] <= staleness
            fresh[: len(batch.examples)] = False
            reads[last[fresh]] += 1
            written[last[~fresh]] = step
            rows, inputs = rows + len(needed), inputs + len(last)
    # A read prunes a subtree, whose mean size is the rows per input of the last layer.
    # Those rows are then neither read nor computed, and the two cost about the same.
    reads *= 2 * rows / max(1, inputs)
    # Between equal counts, the node with more neighbors is likelier to be drawn in other epochs.
    graph = sampler.lists.graph
    del sampler, written
    degrees = np.diff(graph.offsets).astype(np.float32)
    uses += degrees / (degrees + 32)
    return uses, reads


def _ranked(worth: Array, most: int) -> tuple[NodeIds, Array]:
    """Return the `most` worthiest nodes, best first, and the total worth of the first 0, 1, 2, ..."""
    bits = np.asarray(worth, np.float32).view(np.int32)  # which rise as the numbers do
    ranked = sorting(bits.max(initial=0) - bits)[1][:most].astype(np.int32)
    return ranked, np.concatenate([[0], np.cumsum(worth[ranked], dtype=np.float64)])


def split_cache(uses: Array, reads: Array, room: CacheRoom) -> tuple[NodeIds, NodeIds]:
    """Choose the sorted nodes of each cache, at the share alpha that saves the most rows."""
    hot, hot_worth = _ranked(uses, room.total // room.row_bytes if room.row_bytes else 0)
    ever_read = np.flatnonzero(reads).astype(np.int32)
    places, embedding_worth = _ranked(reads[ever_read], len(ever_read))
    embedded = ever_read[places]
    alphas = np.arange(100) / 100 if room.alpha is None else np.array([room.alpha])
    slots = np.minimum(alphas * room.total // room.embedding_bytes, len(embedded)).astype(int)
    left = room.total - slots * room.embedding_bytes
    rows = np.minimum(left // max(1, room.row_bytes), len(hot))
    best = np.argmax(embedding_worth[slots] + hot_worth[rows])
    return np.sort(hot[: rows[best]]), np.sort(embedded[: slots[best]])


def write_profile(inputs: SamplerInputs, room: CacheRoom, draft: Draft) -> ProfileFacts:
    """Write the nodes to cache. A GPU takes the most used rows, and the host its usual count of the next."""
    uses, reads = count_uses(EpochSampler(inputs))
    hot, embedded = split_cache(uses, reads, room)
    # Without means, a batch is gathered in pieces, and so wants a hub's row more often than it counts.
    is_counted = inputs.sampling.neighbor_means and not room.gpu_rows
    if is_counted and np.floor(uses[hot]).sum() < LEAST_HITS * np.floor(uses).sum():
        hot = hot[:0]
    if room.gpu_rows:
        ranked = np.split(_ranked(uses, room.gpu_rows + len(hot))[0], [room.gpu_rows])
        hottest, hot = map(np.sort, ranked)
        np.save(draft / HOTTEST, hottest)
    np.save(draft / HOT, hot)
    np.save(draft / EMBEDDING_NODES, embedded)
    embedding_bytes = len(embedded) * room.embedding_bytes
    facts: ProfileFacts = {
        "alpha": embedding_bytes / max(1, room.total),
        "cached_rows": len(hot),
        "cached_embeddings": len(embedded),
        "spare_bytes": room.total - len(hot) * room.row_bytes - embedding_bytes,
        "members_xxh3": checksum(draft / EMBEDDING_NODES),
    }
    return facts | {"gpu_rows": len(hottest)} if room.gpu_rows else facts
