"""Runs a trained network on a stored graph: whole if it was trained so and fits, or else by batch."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch

from graphmill.engines.gnn.blueprint import blueprint_of
from graphmill.engines.gnn.facts import GnnModel
from graphmill.engines.gnn.plan import SAMPLING_SETTINGS
from graphmill.engines.gnn.probe import probe
from graphmill.engines.gnn.runner import Runner, seeded
from graphmill.engines.gnn.weights import load_runner
from graphmill.graph.csr import Graph
from graphmill.graph.features import Features, all_rows, chunk_rows
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.devices import Gpu
from graphmill.runtime.gpu import device_of, using
from graphmill.runtime.memory import keeping_freed_memory
from graphmill.runtime.progress import Bar, note
from graphmill.sampling.feed import fixed_feed
from graphmill.sampling.plan import SubgraphCost, SubgraphSampling
from graphmill.sampling.subgraph import Subgraph, as_matrix, in_pieces
from graphmill.store.artifacts import Artifact


def sampling_of(model: GnnModel) -> SubgraphSampling:
    """Return how to sample for inference. All hops get the widest fan-out, so a node has one sample."""
    settings = {name: model.facts["settings"][name] for name in SAMPLING_SETTINGS}
    fanouts = settings.pop("fanouts")
    widest = -1 if -1 in fanouts else max(fanouts)
    return SubgraphSampling(fanouts=(widest,) * len(fanouts), **settings)


@dataclass
class GnnInference:
    """Computes a version's outputs for a graph and its features, within `memory`."""

    model: GnnModel
    graph: Graph
    features: Features
    layout: Artifact | None
    """The layout that numbers the nodes. Without one, they are numbered as in the user's file."""
    memory: int
    gpu: Gpu | None

    def __post_init__(self) -> None:
        self.blueprint, self.sampling = blueprint_of(self.model), sampling_of(self.model)

    def _forward(
        self, runner: Runner, features: Rows, graph: Subgraph, degrees: Array, embeddings: bool
    ) -> Rows:
        seed = self.sampling.seed
        with using(self.gpu, exact=True), torch.no_grad(), seeded(runner.device, seed):
            run = runner.embed if embeddings else runner
            rows: Rows = run(features, graph, degrees).cpu().numpy()
        return rows

    def _by_batch(
        self, runner: Runner, cost: SubgraphCost, targets: NodeIds, embeddings: bool
    ) -> Iterator[Rows]:
        """Yield the outputs of sampled batches. The network and the caches each get half of the memory."""
        graph, half = self.graph, self.memory // 2
        traces, loader = fixed_feed(graph, self.features, self.layout, self.sampling, targets, half)
        pieces = in_pieces(traces, cost, min(half, self.gpu.memory if self.gpu else half))
        with closing(loader.load(pieces)) as loading, keeping_freed_memory():
            for loaded in loading:
                subgraph, degrees = Subgraph.of(loaded.batch), graph.degrees(loaded.batch.nodes)
                yield self._forward(runner, as_matrix(loaded.inputs), subgraph, degrees, embeddings)

    def _whole(self, runner: Runner, targets: NodeIds, embeddings: bool) -> Iterator[Rows]:
        graph = Subgraph.whole(self.graph, self.blueprint.hops)
        degrees = np.diff(self.graph.offsets)
        rows = self._forward(runner, all_rows(self.features), graph, degrees, embeddings)
        step = chunk_rows(rows.shape[1])
        return (rows[targets[at : at + step]] for at in range(0, len(targets), step))

    def run(self, targets: NodeIds | None, embeddings: bool) -> Iterator[Rows]:
        """Yield the logits or the embeddings of sorted `targets`, or of all nodes, in tiles."""
        graph, width = self.graph, self.features.width
        targets = np.arange(graph.nodes, dtype=np.int32) if targets is None else targets
        was_trimmed = self.model.facts["settings"]["trimming"] != "none"
        probed = probe(self.blueprint, was_trimmed, training=False)
        runner = load_runner(self.model, device_of(self.gpu))
        runner.trimming = probed.trimming
        whole = probed.cost.with_rows(4 * width).of([graph.nodes], [graph.entries])
        fits = whole <= min(self.memory, self.gpu.memory if self.gpu else self.memory)
        if self.sampling.batches == "whole" and fits:
            tiles = self._whole(runner, targets, embeddings)
        else:
            if self.sampling.batches == "whole":
                note(
                    "The whole graph does not fit --memory, so the network sees a sample of each "
                    "node's neighbors. Raise --memory for exact results."
                )
            cost = probed.cost.with_rows((4 + 2 * self.features.dtype.itemsize) * width)
            tiles = self._by_batch(runner, cost, targets, embeddings)
        with Bar("infer", len(targets)) as bar:
            yield from bar.counting(tiles)
