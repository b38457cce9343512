"""Runs a trained transformer on one neighborhood, taken as a sequence, for live answers and `explain`."""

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
from graphmill.training.workers.rank import WorkerRank


def _pattern(around: Neighborhood, global_tokens: int) -> Pattern:
    """Give each node exactly one self-loop."""
    count, others = len(around.nodes), around.sources != around.receivers
    receivers = np.concatenate([np.arange(count), around.receivers[others]])
    sources = np.concatenate([np.arange(count, dtype=np.int32), around.sources[others]])
    lists = KeyLists(
        offsets_of(np.bincount(receivers)), sources[np.argsort(receivers, kind="stable")]
    )
    return Pattern(lists, global_tokens, False)


def _as_sequence(around: Neighborhood, features: Rows, global_tokens: int) -> Sequence:
    count, degrees = len(around.nodes), torch.from_numpy(degree_codes(around.degrees))
    ids = np.concatenate([np.arange(count), -1 - np.arange(global_tokens)]).astype(np.int32)
    pattern = _pattern(around, global_tokens)
    return Sequence(pattern, range(count), ids, degrees, MemoryFeatures(features), 0)


def _for_inference(shape: Architecture) -> Architecture:
    attention = "flash" if shape.attention == "full" else shape.attention
    return replace(shape, dropout=0.0, input_dropout=0.0, attention=attention)


def input_gradients(shape: Architecture, weights: Path, around: Neighborhood) -> InputGradients:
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

    It reads the whole graph only if that was `in_one_sequence`. A graph that was cut into several would
    be cut anew as it grew, so no pass over it could be matched.
    """
    shape, saved = _for_inference(shape), safetensors.torch.load(weights.read_bytes())

    def run(around: Neighborhood, features: Rows) -> Rows:
        sequence = _as_sequence(around, features, shape.global_tokens)
        network = TransformerNetwork(shape, saved, WorkerRank(), sequence.pattern.tokens)
        attention, rows = attention_at_rest(shape, sequence.pattern), np.arange(around.within(0))
        return torch.cat(list(network.outputs(sequence, attention, rows))).numpy()

    return LocalNetwork(shape.layers, run, reads_all=in_one_sequence, is_local=False)
