"""A trained transformer's outputs, a sequence at a time, on the real edges."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors.torch

from graphmill.graph.features import Features
from graphmill.runtime.arrays import NodeIds, Rows
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Artifact
from graphmill.training.workers import Member
from graphmill.transformer.network import Network
from graphmill.transformer.pattern import Pattern
from graphmill.transformer.plan import Architecture
from graphmill.transformer.sequence import SequenceReader


def attention_at_rest(shape: Architecture, pattern: Pattern) -> Pattern | str:
    """What a sequence gets outside hybrid's dense steps: the pattern, or a dense kind by name."""
    if shape.attention == "hybrid":
        return pattern if pattern.reaches_all_within(shape.layers) else "flash"
    return pattern if shape.attention == "sparse" else shape.attention


def infer(
    shape: Architecture,
    weights: Path,
    sequences: Artifact,
    layout: Artifact,
    features: Features,
    targets: NodeIds | None,
    embeddings: bool = False,
) -> Iterator[Rows]:
    """Logits or embeddings of sorted `targets`, or of all nodes, in the layout's order."""
    reader = SequenceReader(sequences, layout, features, shape.global_tokens, Member())
    network = Network(
        shape, safetensors.torch.load(weights.read_bytes()), Member(), reader.most_tokens
    )
    targets = np.arange(len(features), dtype=np.int32) if targets is None else targets
    wanted = np.flatnonzero(np.diff(np.searchsorted(targets, reader.starts))).tolist()
    with Bar("infer", len(wanted)) as bar:
        for number in wanted:
            sequence = reader.read(number)
            attention = attention_at_rest(shape, sequence.pattern)
            (_, rows) = sequence.among(targets)
            yield from (
                tile.numpy() for tile in network.outputs(sequence, attention, rows, embeddings)
            )
            del sequence, attention
            bar.advance()
