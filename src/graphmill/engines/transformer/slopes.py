"""How a trained transformer's logits depend on the features of a neighborhood, taken as a sequence."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from graphmill.engines.transformer.inference import attention_at_rest
from graphmill.engines.transformer.kernels.pattern import Lists, Pattern
from graphmill.engines.transformer.network import Network
from graphmill.engines.transformer.plan import Architecture
from graphmill.engines.transformer.sequence import Sequence
from graphmill.engines.transformer.weights import degree_codes
from graphmill.graph.features import MemoryFeatures
from graphmill.graph.neighborhood import Neighborhood, Slopes
from graphmill.runtime.arrays import Rows, offsets_of
from graphmill.training.workers.member import Member


def _pattern(around: Neighborhood, global_tokens: int) -> Pattern:
    """Give each node exactly one self-loop."""
    count, others = len(around.nodes), around.sources != around.receivers
    receivers = np.concatenate([np.arange(count), around.receivers[others]])
    sources = np.concatenate([np.arange(count, dtype=np.int32), around.sources[others]])
    lists = Lists(offsets_of(np.bincount(receivers)), sources[np.argsort(receivers, kind="stable")])
    return Pattern(lists, global_tokens, False)


def slopes_of(shape: Architecture, weights: Path, around: Neighborhood) -> Slopes:
    shape = replace(shape, dropout=0.0, input_dropout=0.0)
    shape = replace(shape, attention="flash") if shape.attention == "full" else shape
    pattern, count = _pattern(around, shape.global_tokens), len(around.nodes)
    network = Network(shape, safetensors.torch.load_file(weights), Member(), pattern.tokens)
    ids = np.concatenate([np.arange(count), -1 - np.arange(shape.global_tokens)]).astype(np.int32)
    degrees = torch.from_numpy(degree_codes(around.degrees))

    def slopes(features: Rows, direction: Rows) -> Rows:
        sequence = Sequence(pattern, range(count), ids, degrees, MemoryFeatures(features), 0)
        rows = np.flatnonzero(direction.any(axis=1))
        wanted = torch.from_numpy(direction[rows])
        return network.feature_gradients(
            sequence, attention_at_rest(shape, pattern), rows, lambda x, y: (wanted[x] * y).sum()
        ).numpy()

    return slopes
