"""Runs an epoch's forward passes: one over the whole graph, or one for each piece of each batch."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from graphmill.engines.gnn.plan import GnnInputs, GnnPlan
from graphmill.engines.gnn.runner import Runner
from graphmill.graph.csr import OFFSETS, Graph
from graphmill.graph.features import Features, all_rows
from graphmill.graph.layout import ORDER
from graphmill.runtime.arrays import NodeIds, inverse
from graphmill.sampling.feed import open_feed
from graphmill.sampling.subgraph import (
    BatchPiece,
    Subgraph,
    as_matrix,
    in_pieces,
    subgraph_gatherer,
)
from graphmill.workers.rank import WorkerRank


@dataclass(frozen=True)
class Pass:
    """The result of one forward pass."""

    logits: torch.Tensor
    examples: NodeIds
    """The nodes of the logits, as places in the list of training or validation nodes."""
    batch_seeds: int
    last: bool
    """Whether this pass completes its batch, which has `batch_seeds` examples."""
    seconds: float


class Passes(Protocol):
    def run(self, split: str) -> Iterator[Pass]:
        """Yield the passes over "train" or "valid". Each epoch must finish both, in that order."""

    def take_counts(self) -> dict[str, int]:
        """Return what was counted since the last call."""

    def close(self) -> None: ...


class WholePasses:
    def __init__(
        self, runner: Runner, inputs: GnnInputs, features: Features, worker: WorkerRank
    ) -> None:
        """Each worker computes the whole graph, and takes the loss of its own share of the nodes."""
        self._worker = worker
        graph, position = Graph(inputs.layout.path), inverse(np.load(inputs.layout / ORDER))
        self._runner, self._degrees = runner, np.diff(graph.offsets)
        self._graph = Subgraph.whole(graph, runner.blueprint.hops)
        self._features = torch.from_numpy(all_rows(features)).to(runner.device)
        self._nodes = {
            split: position[np.load(inputs.split / f"{split}_nodes.npy")]
            for split in ("train", "valid")
        }

    def run(self, split: str) -> Iterator[Pass]:
        nodes, start = self._nodes[split], time.perf_counter()
        examples = self._worker.own(np.arange(len(nodes), dtype=np.int32))
        nodes = nodes[examples]
        # The network gets a copy, because it may change its input in place.
        logits = self._runner(self._features.clone(), self._graph, self._degrees)[nodes]
        yield Pass(logits, examples, len(nodes), True, time.perf_counter() - start)

    def take_counts(self) -> dict[str, int]:
        return {
            "rows": len(self._features),
            "examples": len(self._worker.own(self._nodes["train"])),
        }

    def close(self) -> None:
        del self._features


class SampledPasses:
    """Passes over sampled subgraphs. Until `close`, a background loader reads on and writes to `scratch`."""

    def __init__(
        self,
        runner: Runner,
        inputs: GnnInputs,
        features: Features,
        plan: GnnPlan,
        epochs: range,
        scratch: Path,
    ) -> None:
        assert inputs.samples
        self._runner, self._counts, self._bytes_read = runner, Counter[str](), 0
        self._degrees = np.diff(np.load(inputs.layout / OFFSETS)).astype(np.int32)
        steps = inputs.samples.sampler.steps(inputs.split.facts["train"])
        self._batches = {"train": steps, "valid": inputs.samples.traces.facts["valid_batches"]}
        fill_cache = partial(subgraph_gatherer, plan.sampling)
        source, self._loader = open_feed(inputs.samples, features, fill_cache, epochs.stop, scratch)
        pieces = in_pieces(source.training(epochs), plan.cost, plan.piece_bytes)
        self._loaded = self._loader.load(pieces)

    def run(self, split: str) -> Iterator[Pass]:
        batches, training = self._batches[split], split == "train"
        while batches:
            loaded = next(self._loaded)
            piece = loaded.batch
            assert isinstance(piece, BatchPiece)
            if piece.last:
                batches -= 1
            if training:
                self._counts.update(
                    rows=len(piece.nodes),
                    feature_hits=loaded.hits,
                    pieces=1,
                    examples=len(piece.examples),
                )
            with nullcontext() if training else self._loader.paused():
                start, degrees = time.perf_counter(), self._degrees[piece.nodes]
                logits = self._runner(as_matrix(loaded.inputs), Subgraph.of(piece), degrees)
                seconds = time.perf_counter() - start
            yield Pass(logits, piece.examples, piece.batch_seeds, piece.last, seconds)

    def take_counts(self) -> dict[str, int]:
        counts, read = dict(self._counts), self._loader.bytes_read
        counts["bytes_read"], self._bytes_read = read - self._bytes_read, read
        self._counts.clear()
        return counts

    def close(self) -> None:
        self._loaded.close()
