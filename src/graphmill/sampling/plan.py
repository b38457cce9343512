"""The values that determine the batches and the caches, and their memory. Importing this loads no kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from graphmill.graph.facts import Partition
from graphmill.runtime.memory import MIB
from graphmill.sampling.facts import NeighborCacheFacts, ProfileFacts, TraceFacts
from graphmill.store.artifacts import Artifact
from graphmill.workers.rank import WorkerRank, shared_steps

LOADER_BYTES = 128 * MIB
"""The buffers of the packer and the gatherer take this much."""
SLAB_BYTES = 64 * MIB
"""The uncached rows of a sampled outer hop are read into this much room, a piece at a time."""
FEED_NODE_BYTES = 28
"""To feed subgraphs, each node has a cache slot, a degree, a place in two windows and a sampler's tables."""
SAMPLED_EDGE_BYTES = 32
"""An edge of a subgraph takes this much while its batch is loaded and cut."""
SEED_DEGREES = 4
"""A batch's seeds are taken to have at most this many times the mean degree."""


def fanouts_for(given: tuple[int, ...] | None, layers: int, large: bool) -> tuple[int, ...]:
    """Return a fan-out for each layer. A single given number serves them all."""
    if given and len(given) == layers:
        return given
    return (given or (10 if large or layers > 2 else 25,)) * layers


@dataclass(frozen=True)
class Sampling:
    """The settings that determine the batches, apart from which nodes the embedding cache holds."""

    fanouts: tuple[int, ...]
    """One for each layer, except that precomputed means need none for the first."""
    neighbor_means: bool
    batch_size: int
    batches: str
    reuse_neighbors: bool
    staleness: int
    seed: int

    @property
    def layers(self) -> int:
        return len(self.fanouts) + self.neighbor_means

    def most_rows(self, nodes: int) -> list[int]:
        """Return the most nodes that each layer can compute for a batch, last layer first."""
        rows = [min(nodes, self.batch_size)]
        for fanout in self.fanouts[: self.layers - 1]:
            rows.append(nodes if fanout < 0 else min(nodes, rows[-1] * (1 + fanout)))
        return rows

    def planned_size(self, nodes: int, degree: float) -> tuple[list[int], int]:
        """Return the rows of each layer, and the edges, that a batch is given memory for.

        These are the most possible, except that the seeds' whole lists are reckoned from the mean `degree`.
        """
        rows, edges = [min(nodes, self.batch_size)], 0
        for hop, fanout in enumerate(self.fanouts):
            whole = nodes * degree if hop else rows[0] * min(SEED_DEGREES * degree, nodes)
            added = rows[-1] * fanout if fanout > 0 else int(min(whole, nodes * degree))
            rows, edges = [*rows, min(nodes, rows[-1] + added)], edges + added
        return rows[: self.layers], edges


@dataclass(frozen=True, kw_only=True)
class SubgraphSampling(Sampling):
    """Sampling as PyG does it: each node is expanded once, at the hop that first reaches it."""

    neighbor_means: bool = False
    reuse_neighbors: bool = True
    staleness: int = 0
    subgraphs: bool = True
    """This field keeps the keys of these traces apart from those of GraphSAGE's."""

    @property
    def layers(self) -> int:
        """The outermost nodes are numbered too, as if one more layer computed them."""
        return len(self.fanouts) + 1

    def most_per_hop(self, seeds: int, nodes: int, edges: int) -> tuple[list[int], list[int]]:
        """Return the most nodes and edges that each hop can add, reckoning a whole list at 100."""
        node_counts, edge_counts = [min(seeds, nodes)], []
        for fanout in self.fanouts:
            edge_counts.append(min(edges, node_counts[-1] * (fanout if fanout > 0 else 100)))
            node_counts.append(min(nodes, edge_counts[-1]))
        return node_counts, edge_counts

    def loading_bytes(self, nodes: int, edges: int) -> int:
        """Return what loading batches takes, apart from their features."""
        _, edge_counts = self.most_per_hop(self.batch_size, nodes, edges)
        return LOADER_BYTES + SAMPLED_EDGE_BYTES * sum(edge_counts)


@dataclass(frozen=True)
class SubgraphCost:
    """The bytes that computing on a subgraph takes for each node and each edge of each hop."""

    node_bytes: tuple[int, ...]
    edge_bytes: tuple[int, ...]

    def of(self, nodes_per_hop: Sequence[int], edges_per_hop: Sequence[int]) -> int:
        pairs = chain(
            zip(nodes_per_hop, self.node_bytes, strict=False),
            zip(edges_per_hop, self.edge_bytes, strict=False),
        )
        return sum(count * size for count, size in pairs)

    def with_rows(self, row_bytes: int, seed_bytes: int = 0) -> "SubgraphCost":
        """Return the cost if each node also holds `row_bytes`, and each seed `seed_bytes` more."""
        seeds, *others = (each + row_bytes for each in self.node_bytes)
        return SubgraphCost((seeds + seed_bytes, *others), self.edge_bytes)


@dataclass(frozen=True)
class Share:
    """A worker has an equal share of the labelled nodes: those in a run of the parts of `owners`."""

    worker: WorkerRank
    owners: Partition


@dataclass(frozen=True)
class SamplerInputs:
    split: Artifact[Any]
    partition: Partition
    layout: Artifact
    neighbor_cache: Artifact[NeighborCacheFacts]
    sampling: Sampling
    share: Share | None = None

    def steps(self, train: int) -> int:
        """Return the number of batches in an epoch of `train` nodes, which is the same for each worker."""
        workers = self.share.worker.world_size if self.share else 1
        return min(shared_steps(-(-train // self.sampling.batch_size), workers), train // workers)

    @property
    def decisive(self) -> list[Artifact]:
        """Return the artifacts that change what is sampled. The neighbor cache changes only how fast."""
        return [self.split, self.partition, self.layout]


@dataclass(frozen=True)
class SampledBatches:
    """The artifacts that the sampling stages leave for a training run."""

    sampler: SamplerInputs
    profile: Artifact[ProfileFacts]
    traces: Artifact[TraceFacts]


@dataclass(frozen=True)
class CacheRoom:
    """The bytes that the two caches share, and what an entry of each takes."""

    total: int
    row_bytes: int
    """0 where there is to be no feature cache."""
    embedding_bytes: int = 1
    alpha: float | None = 0.0
    """The embedding cache's share. With None, the profile chooses it."""
    gpu_rows: int = 0
