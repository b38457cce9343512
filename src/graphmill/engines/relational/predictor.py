"""Runs a trained GNN and its trees on a database's examples, for scoring, predicting and explaining."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from graphmill.blending.trees import Trees
from graphmill.engines.relational.facts import SHARES, TREES
from graphmill.engines.relational.feed import Feed
from graphmill.engines.relational.network import RelationalNetwork
from graphmill.engines.relational.plan import Memory, fitting_batch
from graphmill.graph.snapshot import Snapshot
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.devices import Gpu
from graphmill.runtime.gpu import device_of, using
from graphmill.runtime.memory import Budget
from graphmill.sampling.temporal.facts import ViewFacts, blocks_of
from graphmill.sampling.temporal.sampler import TemporalSample
from graphmill.training.loop import WEIGHTS

BATCH = 2048


class RelationalPredictor:
    """Loads the GNN from the folder `gnn`, and the trees, if there are any, from `trees`."""

    def __init__(
        self,
        snapshot: Snapshot,
        view: ViewFacts,
        gnn: Path,
        trees: Path | None,
        budget: Budget,
        gpu: Gpu | None,
    ) -> None:
        weights = safetensors.torch.load_file(gnn / WEIGHTS)
        outputs, width = weights["head.weight"].shape
        with torch.random.fork_rng([]):
            self._network = RelationalNetwork(blocks_of(view), width // 2, outputs).eval()
        self._network.load_state_dict(weights)
        self._network.to(device_of(gpu)).requires_grad_(False)
        file = trees / TREES if trees else None
        self.trees = Trees.read(file, outputs) if file and file.exists() else None
        self._snapshot, self._view, self._budget, self._gpu = snapshot, view, budget, gpu
        self.models = list(SHARES) if self.trees else ["gnn"]

    def samples(self, rows: NodeIds, times: Array, branches: bool) -> Iterator[TemporalSample]:
        size = fitting_batch(self._view, BATCH)
        memory = Memory.of(self._budget, self._snapshot, self._view, len(rows), size)
        return Feed(self._snapshot, self._view, memory, branches).batches(rows, times, size)

    def _of_network(self, sample: TemporalSample, embeddings: bool = False) -> Rows:
        with using(self._gpu, exact=True):
            run = self._network.embed if embeddings else self._network
            return run(sample).cpu().numpy()

    def usual_rows(self) -> list[Rows]:
        """Return the mean training row of each block."""
        buffers = self._network.named_buffers()
        return [value.cpu().numpy() for name, value in buffers if name.endswith("center")]

    def input_gradients(self, sample: TemporalSample, direction: Rows) -> list[Rows]:
        """Return the gradient of the GNN's logits, weighted by `direction`, in each block."""
        leaves = [torch.from_numpy(block).requires_grad_() for block in sample.blocks]
        with using(self._gpu, exact=True):
            logits = self._network.head(self._network.embed(sample, leaves))
            found = torch.autograd.grad(logits, leaves, torch.from_numpy(direction).to(logits))
        return [block.cpu().numpy() for block in found]

    def logits_of(self, sample: TemporalSample, models: list[str]) -> Rows:
        """Return a sample's logits, with those of each of `models` side by side."""
        shares = [np.float32(SHARES[name]) for name in models]
        gnn = self._of_network(sample) if any(shares) else 0
        trees = self.trees(sample.blocks[0]) if self.trees and min(shares) < 1 else 0
        return np.hstack([share * gnn + (1 - share) * trees for share in shares])

    def logits(self, rows: NodeIds, times: Array, models: list[str]) -> Iterator[Rows]:
        """Yield the examples' logits in order."""
        branches = any(SHARES[name] for name in models)
        return (self.logits_of(sample, models) for sample in self.samples(rows, times, branches))

    def embeddings(self, rows: NodeIds, times: Array) -> Iterator[Rows]:
        samples = self.samples(rows, times, branches=True)
        return (self._of_network(sample, embeddings=True) for sample in samples)
