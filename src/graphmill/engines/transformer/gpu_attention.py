"""Sparse attention on a GPU, as an autograd function. qkv is (tokens, 3 * heads * depth), head by head."""

from typing import Any

import torch

from graphmill.engines.transformer.kernels import gpu_edges, gpu_tiles
from graphmill.engines.transformer.kernels.gpu_pattern import GpuPattern, Pieces
from graphmill.engines.transformer.kernels.pattern import TILE
from graphmill.runtime.kernels.gpu_jit import tile_of

WARP_NUMBERS = 512
"""A warp has this many numbers of keys in flight."""


class _Launcher:
    """Runs kernels over one side of a pattern."""

    def __init__(self, pieces: Pieces, nodes: int, heads: int, depth: int) -> None:
        self._pieces, self._nodes = pieces, nodes
        self._shape = heads, depth, tile_of(heads), tile_of(depth)
        self._numbers = tile_of(heads) * tile_of(depth)

    def lists(self, kernel: Any, *tensors: torch.Tensor) -> None:
        segments, tile = self._pieces.segments, max(2, WARP_NUMBERS // self._numbers)
        if len(segments):
            kernel[(len(segments),)](
                segments, self._pieces.ids, *tensors, *self._shape, tile,
                num_warps=min(8, max(1, tile * self._numbers // WARP_NUMBERS)),
            )  # fmt: skip

    def tiles(self, kernel: Any, *arguments: object) -> None:
        pieces, (heads, depth, *_) = self._pieces, self._shape
        if len(pieces.runs):
            kernel[len(pieces.runs), heads](
                pieces.runs, pieces.tiles, pieces.tile_places, self._nodes, *arguments,
                heads, depth, tile_of(depth, 16), TILE, num_warps=1,
            )  # fmt: skip

    def merge(self, rows: torch.Tensor, stats: torch.Tensor | None = None) -> None:
        splits, width = self._pieces.splits, self._shape[0] * self._shape[1]
        if len(splits):
            gpu_edges.merge_places[len(splits), rows.shape[1] // width](
                splits, rows, stats, rows.stride(0), *self._shape,
                max(1, WARP_NUMBERS // self._numbers), num_warps=1,
            )  # fmt: skip


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, qkv: torch.Tensor, heads: int, pattern: GpuPattern) -> torch.Tensor:
        width, places = qkv.shape[1] // 3, pattern.by_query.places
        out = qkv.new_empty(places, width)
        stats = qkv.new_empty(places, 2 * heads, dtype=torch.float32)
        queries = _Launcher(pattern.by_query, pattern.nodes, heads, width // heads)
        queries.lists(gpu_edges.attend, qkv, out, stats)
        queries.tiles(gpu_tiles.attend, qkv, out, stats)
        queries.merge(out, stats)
        out = out[: len(qkv)]
        context.save_for_backward(qkv, out, stats)
        context.pattern = pattern
        return out

    @staticmethod
    def backward(context: Any, d_out: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        qkv, out, stats = context.saved_tensors
        pattern = context.pattern
        d_out = d_out.contiguous()
        width, heads, sides = out.shape[1], stats.shape[1] // 2, (pattern.by_query, pattern.by_key)
        d_qkv = qkv.new_empty(max(side.places for side in sides), 3 * width)
        queries, keys = (_Launcher(side, pattern.nodes, heads, width // heads) for side in sides)
        if len(pattern.by_query.runs):  # a token with only tiles has no segment to work this out
            stats[: len(out), heads:] = (d_out.float() * out).view(len(out), heads, -1).sum(2)
        queries.lists(gpu_edges.query_gradients, qkv, out, stats, d_out, d_qkv)
        queries.tiles(gpu_tiles.gradients, qkv, stats, d_out, d_qkv, False)
        queries.merge(d_qkv[:, :width])
        keys.lists(gpu_edges.key_gradients, qkv, stats, d_out, d_qkv)
        keys.tiles(gpu_tiles.gradients, qkv, stats, d_out, d_qkv, True)
        keys.merge(d_qkv[:, width:])
        return d_qkv[: len(qkv)], None, None


def sparse_attention(qkv: torch.Tensor, heads: int, pattern: GpuPattern) -> torch.Tensor:
    if len(qkv) != pattern.tokens:
        raise ValueError(f"expected {pattern.tokens} rows")
    out: torch.Tensor = _Attention.apply(qkv.contiguous(), heads, pattern)  # type: ignore[no-untyped-call]
    return out
