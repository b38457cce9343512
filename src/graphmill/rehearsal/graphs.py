"""Stores a graph that is given as arrays, in the forms that the engines of nodes train on."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from graphmill.graph import stages
from graphmill.graph.column_means import write_neighbor_means
from graphmill.graph.csr_build import build_graph
from graphmill.graph.defaults import DataSize
from graphmill.graph.facts import FEATURES, EdgeFacts
from graphmill.graph.features import DiskFeatures
from graphmill.graph.layout import write_feature_layout
from graphmill.objectives.objective import Objective
from graphmill.rehearsal.figures import Setting, made, saved
from graphmill.runtime.arrays import Array
from graphmill.runtime.memory import MIB
from graphmill.sampling.plan import CacheRoom, SampledBatches, SamplerInputs, Sampling
from graphmill.sampling.stages import neighbor_cache_stage, profile_stage, traces_stage
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Store


class ArrayGraph:
    def __init__(
        self,
        store: Store,
        x: DiskFeatures,
        pairs: Array,
        y: Array,
        splits: Mapping[str, Array],
        parts: int = 1,
        dtype: str = "float32",
        memory: int = 256 * MIB,
    ) -> None:
        """`pairs` has a row for each edge, and `splits` the nodes of `train` and `valid`."""
        self.store, self.memory, classes = store, memory, int(y.max()) + 1
        self.objective = Objective(outputs=classes)
        self.size = DataSize(len(x), x.width, len(splits["train"]), classes)
        self.size = replace(self.size, degree=2 * len(pairs) / len(x))
        arrays = {f"{name}_nodes": nodes.astype(np.int32) for name, nodes in splits.items()}
        arrays |= {f"{name}_labels": y[nodes] for name, nodes in splits.items()}
        counts = {name: len(nodes) for name, nodes in splits.items()}
        facts = {"task": "classification", "classes": classes, **counts}
        self.labels = saved(store, "labels", facts, **arrays)

        def write_edges(draft: Draft) -> EdgeFacts:
            chunks = [np.ascontiguousarray(pairs, np.int32)]
            with store.scratch() as scratch:
                build_graph(chunks, len(x), False, draft.path, scratch, memory)
            entries = int(np.load(draft / "offsets.npy", "r")[-1])
            return {"nodes": len(x), "entries": entries, "directed": False}

        self.edges = made(store, "edges", write_edges)
        self.parts = store.run(stages.partition_stage(self.edges, parts))
        self.layout = store.run(stages.layout_stage(self.edges, self.parts, parts > 1, memory))
        write_rows = partial(write_feature_layout, x, self.layout, dtype, memory=memory)
        self.rows = made(store, "rows", write_rows)

    def features(self) -> DiskFeatures:
        return DiskFeatures(self.rows / FEATURES)

    @cached_property
    def means(self) -> Artifact:
        with self.store.scratch() as scratch:
            write = partial(write_neighbor_means, self.features(), self.layout)
            return made(self.store, "means", partial(write, memory=self.memory, scratch=scratch))

    def samples(self, sampling: Sampling, room: CacheRoom, epochs: int) -> SampledBatches:
        run, list_bytes = self.store.run, 4 * self.edges.facts["entries"]
        lists = run(neighbor_cache_stage(self.parts, self.layout, list_bytes))
        sampler = SamplerInputs(self.labels, self.parts, self.layout, lists, sampling)
        profile = run(profile_stage(sampler, room))
        traces = run(traces_stage(sampler, profile, epochs, self.memory, self.memory))
        return SampledBatches(sampler, profile, traces)


def planted_edges(count: int) -> Array:
    """Return the edges of `count` nodes, each of which links to nodes of the same number modulo 3."""
    first = np.arange(3 * count) % count
    hops = 3 * np.random.default_rng(0).integers(1, 9, len(first))
    return np.column_stack([first, (first + hops) % count])


def planted_graph(setting: Setting, parts: int = 1) -> ArrayGraph:
    """Store a graph in which a node's class is its number modulo 3. A fifth of the nodes validate."""
    store, nodes = setting.store, np.arange(setting.size)
    noise = np.random.default_rng(0).normal(size=(len(nodes), 8))
    given = saved(store, "x", x=(np.eye(3, 8)[nodes % 3] + noise).astype(np.float32))
    splits = {"train": nodes[nodes % 5 > 0], "valid": nodes[::5]}
    x = DiskFeatures(given / "x.npy")
    return ArrayGraph(store, x, planted_edges(len(nodes)), nodes % 3, splits, parts)
