"""Cuts a pattern into pieces of bounded length for the GPU, so that no hub keeps a program busy for long.

A piece writes to a row called its place. A token that is in one piece has its own row. The pieces of any
other token have neighboring rows after those of all tokens, which are then merged.
"""

from typing import NamedTuple

import numpy as np
import torch

from graphmill.engines.transformer.kernels.pattern import TILE, Pattern, Spans
from graphmill.runtime.arrays import offsets_of

SEGMENT = 512


class Pieces(NamedTuple):
    segments: torch.Tensor
    """(N, 6): token, place, start in `ids`, how many are listed, where counting starts, how many in all."""
    ids: torch.Tensor
    runs: torch.Tensor
    """(N, 3): each run of nodes that has tiles, and its range of `tiles`."""
    tiles: torch.Tensor
    tile_places: torch.Tensor
    splits: torch.Tensor
    """(N, 3): each token in several pieces, and its range of places."""
    places: int


def cut_into_pieces(spans: Spans, device: torch.device) -> Pieces:
    nodes, tokens = len(spans.offsets) - 1, spans.tokens
    extra = tokens - nodes
    listed = np.pad(np.diff(spans.offsets), (0, extra))
    lengths = listed + np.where(np.arange(tokens) < nodes, extra, tokens)
    tiled = np.pad(np.repeat(np.diff(spans.tile_offsets) > 0, TILE)[:nodes], (0, extra))
    counts = -(-lengths // SEGMENT)
    split = counts + tiled > 1
    ends = tokens + offsets_of((counts + tiled) * split)
    first_place = np.where(split, ends[:-1], np.arange(tokens))

    token = np.repeat(np.arange(tokens), counts)
    number = np.arange(len(token)) - offsets_of(counts)[token]
    before, left = SEGMENT * number, listed[token] - SEGMENT * number
    segments = [
        token,
        first_place[token] + number,
        np.pad(spans.offsets, (0, extra))[token] + before,
        left.clip(0, SEGMENT),
        np.where(token < nodes, nodes, 0) - left.clip(max=0),
        np.minimum(lengths[token] - before, SEGMENT),
    ]
    (runs,) = np.diff(spans.tile_offsets).nonzero()
    arrays = (
        np.column_stack(segments),
        spans.ids,
        np.column_stack([runs, spans.tile_offsets[runs], spans.tile_offsets[runs + 1]]),
        spans.tiles,
        first_place + counts,
        np.column_stack([np.arange(tokens), ends[:-1], ends[1:]])[split],
    )
    return Pieces._make([*(torch.from_numpy(each).to(device) for each in arrays), int(ends[-1])])


class GpuPattern:
    def __init__(self, pattern: Pattern, device: torch.device) -> None:
        self.nodes, self.tokens = pattern.nodes, pattern.tokens
        self.by_query = self.by_key = cut_into_pieces(pattern.by_query[0], device)
        if not pattern.symmetric:
            self.by_key = cut_into_pieces(pattern.by_key[0], device)
