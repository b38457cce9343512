"""Chooses the seeds (the nodes to predict for) of each training and validation batch, and samples them."""

from collections.abc import Iterator

import numpy as np

from graphmill.graph.csr import Graph
from graphmill.graph.fennel import PART
from graphmill.graph.layout import ORDER
from graphmill.runtime.arrays import NodeIds, inverse
from graphmill.sampling.batch import Batch
from graphmill.sampling.history import HistorySchedule
from graphmill.sampling.neighbor_cache import NeighborLists, list_bytes
from graphmill.sampling.plan import SamplerInputs
from graphmill.sampling.sampler import Sampler
from graphmill.sampling.seeds import cut_batches, partition_order, random_order

TRAIN_STREAM, VALID_STREAM, PROFILE_STREAM, DROPOUT_STREAM, PREDICT_STREAM = range(5)
HEAD_START_STREAM = 5
LEAST_VALIDATION = 20_000
"""Each epoch validates on all validation nodes up to this many, or a quarter as many as train."""


def nodes_of_split(inputs: SamplerInputs, split: str) -> NodeIds:
    """Return a split's nodes as the layout numbers them."""
    nodes: NodeIds = np.load(inputs.split / f"{split}_nodes.npy")
    return inverse(np.load(inputs.layout / ORDER))[nodes]


class EpochSampler:
    def __init__(self, inputs: SamplerInputs, room: int | None = None) -> None:
        """`room` is the bytes for neighbor lists and batches in progress. The default is the cache's size."""
        room = inputs.neighbor_cache.facts["bytes"] if room is None else room
        self.sampling = inputs.sampling
        self._parts_per_group = inputs.partition.facts["parts_per_group"]
        order = np.load(inputs.layout / ORDER)
        position, part = inverse(order), np.load(inputs.partition / PART)
        rows = {name: np.load(inputs.split / f"{name}_nodes.npy") for name in ("train", "valid")}
        self._nodes = {name: position[each] for name, each in rows.items()}
        self._parts = {name: part[each] for name, each in rows.items()}
        self._share, self._steps = inputs.share, inputs.steps(len(rows["train"]))
        owners = np.load(inputs.share.owners / PART) if inputs.share else part
        self._owners = {name: owners[each] for name, each in rows.items()} if inputs.share else {}
        del position, part, owners
        graph = Graph(inputs.layout.path)
        capacity = list_bytes(graph.entries, room)
        self.lists = NeighborLists(graph, inputs.neighbor_cache.path, capacity)
        self._sampler = Sampler(self.lists, order, self.sampling, room - capacity)

    def _own(self, name: str, places: NodeIds) -> NodeIds:
        """Return the worker's share of some ascending places among a split's nodes."""
        if not self._share:
            return places
        by_owner = places[np.argsort(self._owners[name][places], kind="stable")]
        return np.sort(self._share.worker.own(by_owner))

    def _batches(
        self,
        name: str,
        batches: list[NodeIds],
        stream: tuple[int, ...],
        history: HistorySchedule | None,
    ) -> Iterator[Batch]:
        stream += self._share.worker.stream if self._share else ()
        seeds = (
            (examples, self._nodes[name][examples], (*stream, step))
            for step, examples in enumerate(batches)
        )
        return self._sampler.sample_all(seeds, history)

    def epoch(
        self, epoch: int, cached_nodes: NodeIds, purpose: int = TRAIN_STREAM
    ) -> Iterator[Batch]:
        """Sample an epoch's batches. The `cached_nodes` have a slot in the embedding cache."""
        own = self._own("train", np.arange(len(self._parts["train"]), dtype=np.int32))
        stream, parts = (self.sampling.seed, purpose, epoch), self._parts["train"][own]
        rng = np.random.default_rng(stream)
        if self.sampling.batches == "partition":
            order = partition_order(parts, self._parts_per_group, rng)
        else:
            order = random_order(len(parts), rng)
        staleness = self.sampling.staleness
        history = HistorySchedule(cached_nodes, staleness) if len(cached_nodes) else None
        return self._batches("train", np.array_split(own[order], self._steps), stream, history)

    def validation(self) -> Iterator[Batch]:
        """Sample the validation batches: the same in every epoch, so scores differ only by the weights."""
        stream, parts = (self.sampling.seed, VALID_STREAM, 0), self._parts["valid"]
        most = max(LEAST_VALIDATION, len(self._parts["train"]) // 4)
        chosen = np.sort(random_order(len(parts), np.random.default_rng(stream))[:most])
        chosen = self._own("valid", chosen)
        by_part = chosen[np.argsort(parts[chosen], kind="stable")]
        return self._batches("valid", cut_batches(by_part, self.sampling.batch_size), stream, None)
