"""Runs a trained transformer on the CPU, on one neighborhood in memory, for live answers and `explain`.

The neighborhood's nodes become one sequence. Only the file of weights is read, and nothing is written.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from graphmill.engines.transformer.inference import attention_at_rest
from graphmill.engines.transformer.kernels.pattern import KeyLists, Pattern
from graphmill.engines.transformer.network import TransformerNetwork
from graphmill.engines.transformer.plan import Architecture
from graphmill.engines.transformer.sequence import Sequence
from graphmill.engines.transformer.weights import degree_codes
from graphmill.graph.features import MemoryFeatures
from graphmill.graph.neighborhood import InputGradients, LocalNetwork, Neighborhood
from graphmill.runtime.arrays import Rows, offsets_of
from graphmill.workers.rank import WorkerRank


def _pattern(around: Neighborhood, global_tokens: int) -> Pattern:
    """List the nodes that each node attends to: itself exactly once, and then its neighbors."""
    count, others = len(around.nodes), around.sources != around.receivers
    receivers = np.concatenate([np.arange(count), around.receivers[others]])
    sources = np.concatenate([np.arange(count, dtype=np.int32), around.sources[others]])
    order = np.argsort(receivers, kind="stable")
    lists = KeyLists(offsets_of(np.bincount(receivers)), sources[order])
    return Pattern(lists, global_tokens, symmetric=False)


def _as_sequence(around: Neighborhood, features: Rows, global_tokens: int) -> Sequence:
    count, degrees = len(around.nodes), torch.from_numpy(degree_codes(around.degrees))
    # Global tokens follow the nodes, with the ids -1, -2...
    ids = np.concatenate([np.arange(count), -1 - np.arange(global_tokens)]).astype(np.int32)
    pattern = _pattern(around, global_tokens)
    return Sequence(pattern, range(count), ids, degrees, MemoryFeatures(features), first_row=0)


def _for_inference(shape: Architecture) -> Architecture:
    """Turn dropout off, and replace full attention by flash, which computes the same in less memory."""
    attention = "flash" if shape.attention == "full" else shape.attention
    return replace(shape, dropout=0.0, input_dropout=0.0, attention=attention)


def input_gradients(shape: Architecture, weights: Path, around: Neighborhood) -> InputGradients:
    """Return a function of (features, direction): the gradient of sum(direction * logits) in the features."""
    shape, tokens = _for_inference(shape), len(around.nodes) + shape.global_tokens
    network = TransformerNetwork(shape, safetensors.torch.load_file(weights), WorkerRank(), tokens)

    def gradients_of(features: Rows, direction: Rows) -> Rows:
        sequence = _as_sequence(around, features, shape.global_tokens)
        rows = np.flatnonzero(direction.any(axis=1))
        attention = attention_at_rest(shape, sequence.pattern)
        weighting = torch.from_numpy(direction[rows])

        def loss_of(tile: slice, logits: torch.Tensor) -> torch.Tensor:
            return (weighting[tile] * logits).sum()

        return network.feature_gradients(sequence, attention, rows, loss_of).numpy()

    return gradients_of


def local_network(shape: Architecture, weights: Path, in_one_sequence: bool) -> LocalNetwork:
    """Return the network for live answers.

    If the graph was trained `in_one_sequence`, callers are asked for all of it, to match `predict`. Several
    sequences would be cut differently as the graph grew, so a neighborhood has to do for those.
    """
    shape, saved = _for_inference(shape), safetensors.torch.load(weights.read_bytes())

    def run(around: Neighborhood, features: Rows) -> Rows:
        sequence = _as_sequence(around, features, shape.global_tokens)
        network = TransformerNetwork(shape, saved, WorkerRank(), sequence.pattern.tokens)
        attention = attention_at_rest(shape, sequence.pattern)
        rows = np.arange(around.within(0))  # the nodes that were asked for come first
        return torch.cat(list(network.outputs(sequence, attention, rows))).numpy()

    return LocalNetwork(shape.layers, run, reads_all=in_one_sequence, is_local=False)
