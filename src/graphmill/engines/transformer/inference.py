"""Runs a trained transformer on a stored graph, a sequence at a time, along the graph's real edges."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import safetensors.torch

from graphmill.engines.transformer.kernels.pattern import Pattern
from graphmill.engines.transformer.network import TransformerNetwork
from graphmill.engines.transformer.plan import Architecture
from graphmill.engines.transformer.sequence import SequenceReader
from graphmill.graph.facts import Sequences
from graphmill.graph.features import Features
from graphmill.runtime.arrays import NodeIds, Rows
from graphmill.runtime.devices import Gpu
from graphmill.runtime.gpu import using
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Artifact
from graphmill.training.adam import Tensors
from graphmill.workers.rank import WorkerRank

if TYPE_CHECKING:
    from graphmill.engines.transformer.gpu_network import GpuTransformerNetwork


def attention_at_rest(shape: Architecture, pattern: Pattern) -> Pattern | str:
    """Return a sequence's attention outside hybrid's dense steps: its pattern, or a dense kind's name."""
    if shape.attention == "hybrid":
        return pattern if pattern.reaches_all_within(shape.layers) else "flash"
    return pattern if shape.attention == "sparse" else shape.attention


def network_for(
    shape: Architecture, weights: Tensors, worker: WorkerRank, most_tokens: int
) -> "TransformerNetwork | GpuTransformerNetwork":
    if worker.gpu is None:
        return TransformerNetwork(shape, weights, worker, most_tokens)
    from graphmill.engines.transformer.gpu_network import GpuTransformerNetwork

    return GpuTransformerNetwork(shape, weights, worker, worker.gpu)


def infer(
    shape: Architecture,
    weights: Path,
    sequences: Sequences,
    layout: Artifact,
    features: Features,
    targets: NodeIds | None,
    embeddings: bool = False,
    gpu: Gpu | None = None,
) -> Iterator[Rows]:
    """Yield the logits or embeddings of sorted `targets`, or of all nodes, in the layout's order."""
    reader = SequenceReader(sequences, layout, features, shape.global_tokens, WorkerRank())
    saved = safetensors.torch.load(weights.read_bytes())
    worker = WorkerRank(gpu=gpu and replace(gpu, precision="tf32"))
    network = network_for(shape, saved, worker, reader.most_tokens)
    targets = np.arange(len(features), dtype=np.int32) if targets is None else targets
    wanted = np.flatnonzero(np.diff(np.searchsorted(targets, reader.starts))).tolist()
    with using(gpu, exact=True), Bar("infer", len(wanted)) as bar:
        for number in reader.in_turn(wanted):
            sequence = reader.read(number)
            attention = attention_at_rest(shape, sequence.pattern)
            _, rows = sequence.among(targets)
            tiles = network.outputs(sequence, attention, rows, embeddings)
            yield from (tile.cpu().numpy() for tile in tiles)
            del sequence, attention, tiles
            bar.advance()
