"""`graphmill.loader`: PyG batches from a graph on disk, for those who write their own training loop."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch_geometric.data import Data

from graphmill.engines.gnn.config import GnnConfig
from graphmill.graph import defaults
from graphmill.graph.csr import Graph
from graphmill.graph.layout import ORDER
from graphmill.graph.patches import open_features
from graphmill.graph.stages import feature_layout_stage, layout_stage, partition_stage
from graphmill.ingest.dataset import PROFILING_BYTES, REORDERING_BYTES, Dataset
from graphmill.ingest.nodes.stage import ingest, survey
from graphmill.ingest.source import ReadOptions, locate
from graphmill.objectives.label_files import CLASSES, joined, labelled
from graphmill.objectives.objective import choose_objective
from graphmill.objectives.task import task_of
from graphmill.runtime.arrays import inverse
from graphmill.runtime.errors import InputError, public
from graphmill.runtime.memory import PYG_BYTES, READERS_BYTES, Budget, torch_bytes
from graphmill.runtime.resources import Resources, budget_of, store_folder
from graphmill.sampling.feed import fixed_feed, open_feed
from graphmill.sampling.loader import Loaded, Loader
from graphmill.sampling.plan import (
    FEED_NODE_BYTES,
    CacheRoom,
    SampledBatches,
    SamplerInputs,
    SubgraphSampling,
)
from graphmill.sampling.stages import neighbor_cache_stage, profile_stage, traces_stage
from graphmill.sampling.subgraph import Subgraph, as_matrix, subgraph_gatherer
from graphmill.sampling.traces import Trace
from graphmill.store.durable import read_json
from graphmill.store.store import Store
from graphmill.tables.fetching.local import as_local

REMEDY = ", or lower batch_size or fanouts"
CACHE_SHARE = 0.25
"""The caches take this share of the free memory, and the rest is for the batches."""


class BatchLoader:
    """Get it from `graphmill.loader`, which prepares the graph in the store. Each pass is an epoch."""

    def __init__(
        self, store: Store, dataset: Dataset, split: str, sampling: SubgraphSampling, budget: Budget
    ) -> None:
        shape, edges = dataset.shape, dataset.edges
        self.in_channels: int = shape.width
        self.out_channels: int = dataset.labels.facts["classes"]
        self.classes: list[Any] = read_json(dataset.labels / CLASSES)
        self.epoch = 0
        """The number of the next pass, which decides its training batches. Set it to resume."""
        self._store, self._sampling = store, sampling
        self._task = task_of(choose_objective(dataset.labels.facts, None))
        entries = edges.facts["entries"]
        held = FEED_NODE_BYTES * shape.nodes + sampling.loading_bytes(shape.nodes, entries)
        budget.require(held, f"batches of {shape.describe()}", REMEDY)
        self._room = int(CACHE_SHARE * (budget.working - held))
        self._budget, self._held = budget, held

        largest = dataset.features.facts["largest"]
        size = defaults.DataSize(shape.nodes, shape.width, largest_feature=largest)
        dtype = defaults.feature_type("auto", size)
        parts = store.run(partition_stage(edges, defaults.default_parts(shape.nodes)))
        layout = store.run(layout_stage(edges, parts, True, shape.block_bytes(budget)))
        self._layout, memory = layout, shape.block_bytes(budget, REORDERING_BYTES)
        self._features = store.run(feature_layout_stage(store, dataset.rows, layout, dtype, memory))
        self._samples = None
        if split == "train":
            room = min(shape.block_bytes(budget, PROFILING_BYTES), 4 * entries)
            lists = store.run(neighbor_cache_stage(parts, layout, room))
            sampler = SamplerInputs(dataset.split, parts, layout, lists, sampling)
            cache = CacheRoom(self._room, np.dtype(dtype).itemsize * shape.width)
            profile = store.run(profile_stage(sampler, cache))
            traces = store.run(traces_stage(sampler, profile, 0, 0, room))
            self._samples = SampledBatches(sampler, profile, traces)

        rows, self._labels = labelled(dataset, split)
        # A job keeps half of these for promotion, which a loop of one's own lacks.
        if split == "valid":
            more_rows, more = labelled(dataset, "promotion")
            rows, self._labels = np.concatenate([rows, more_rows]), joined(self._labels, more)
        nodes = inverse(np.load(layout / ORDER))[rows]
        self._label_places = np.argsort(nodes)
        self._nodes = nodes[self._label_places]

    def __len__(self) -> int:
        return -(-len(self._nodes) // self._sampling.batch_size)

    def _open(self, scratch: Path) -> tuple[Iterator[Trace], Loader]:
        features, epoch = open_features(self._features), self.epoch
        self.epoch += 1
        if not self._samples:
            graph, layout = Graph(self._layout.path), self._layout
            return fixed_feed(graph, features, layout, self._sampling, self._nodes, self._room)
        fill_cache = partial(subgraph_gatherer, self._sampling)
        source, loader = open_feed(self._samples, features, fill_cache, 1, scratch)
        return source.epoch(epoch), loader

    def _as_data(self, loaded: Loaded, input_rows: Any) -> Data:
        nodes, table, graph = loaded.batch.nodes, loaded.inputs.table, Subgraph.of(loaded.batch)
        # The rows lie twice as they are read, and twice as x, since the loop holds the last batch.
        size = 2 * len(nodes) * self.in_channels * (table.itemsize + 4)
        needed = self._held + int(size / (1 - CACHE_SHARE))
        self._budget.require(needed, f"a batch of {len(nodes):,} nodes", REMEDY)
        places = np.searchsorted(self._nodes, nodes).clip(max=len(self._nodes) - 1)
        y, own = self._task.unlabelled(len(nodes)), self._nodes[places] == nodes
        y[own] = self._task.dense(self._labels[self._label_places[places[own]]])
        return Data(
            x=torch.from_numpy(as_matrix(loaded.inputs)),
            edge_index=torch.from_numpy(graph.edge_index()),
            y=torch.from_numpy(y),
            n_id=torch.from_numpy(input_rows[nodes]).long(),
            batch_size=graph.nodes_per_hop[0],
            num_sampled_nodes=graph.nodes_per_hop,
            num_sampled_edges=graph.edges_per_hop,
        )

    def __iter__(self) -> Iterator[Data]:
        with self._store.running(), self._store.scratch() as scratch:
            (traces, loader), input_rows = self._open(scratch), np.load(self._layout / ORDER)
            with closing(loader.load(traces)) as batches:
                yield from (self._as_data(each, input_rows) for each in batches)


@public
def loader(
    data: Any = None,
    split: Literal["train", "valid", "test"] = "train",
    *,
    fanouts: Sequence[int] = (10, 10),
    batch_size: int = 1000,
    batches: Literal["partition", "random"] | None = None,
    seed: int = 0,
    read: ReadOptions | None = None,
    resources: Resources | None = None,
) -> BatchLoader:
    """Return PyG `Data` batches around the nodes of a split, as `NeighborLoader` gives them.

    Args:
        data: A folder with the nodes and the edges, or their frames.
        split: The nodes that the batches are built around.
        fanouts: The number of neighbors to sample at each hop.
        batch_size: The number of the split's nodes in each batch.
        batches: Whether a batch's nodes come from the same parts of the graph, or at random.
        seed: The seed of the sampling.
        read: How to read the files, where their usual names and forms do not say.
        resources: The store, the memory budget and the device.
    """
    if split not in ("train", "valid", "test"):
        raise InputError(f"split is {split!r}, but must be train, valid or test.")
    # The same settings are checked as those of a job are.
    GnnConfig(fanouts=tuple(fanouts), batch_size=batch_size, batches=batches, seed=seed)
    resources = resources or Resources()
    store = Store(store_folder(resources.store))
    budget = budget_of(resources, READERS_BYTES + torch_bytes() + PYG_BYTES)
    with store.running(), as_local(store, data) as files:
        source = locate(files, read or ReadOptions())
        shape = survey(store, source, budget)
        budget.require(shape.least_bytes, shape.describe())
        dataset = ingest(store, source, budget)
        usual = "partition" if dataset.shape.nodes >= defaults.LARGE_GRAPH else "random"
        sampling = SubgraphSampling(
            fanouts=tuple(fanouts), batch_size=batch_size, batches=batches or usual, seed=seed
        )
        return BatchLoader(store, dataset, split, sampling, budget)
