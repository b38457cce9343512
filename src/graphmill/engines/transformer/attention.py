"""Attention over a sequence on the CPU: sparse, biased or dense. Each returns its backward pass too.

qkv is (tokens, 3 * depth * heads), with the heads side by side.
"""

from collections.abc import Callable

import numpy as np
import torch

from graphmill.engines.transformer.buffers import Buffers
from graphmill.engines.transformer.kernels.all_pairs import QUERIES, all_gradients, attend_all
from graphmill.engines.transformer.kernels.edges import attend, key_gradients, query_gradients
from graphmill.engines.transformer.kernels.head_vectors import Sizes
from graphmill.engines.transformer.kernels.pattern import QUERY, Pattern, Side
from graphmill.engines.transformer.kernels.structure import FAR, distance_matrix
from graphmill.runtime.arrays import Array
from graphmill.runtime.threads import for_each

Backward = Callable[[torch.Tensor], torch.Tensor]
PIECES = 8


def _sizes(heads: int, width: int) -> tuple[Sizes, Sizes]:
    return (0,) * heads, (0,) * (width // heads)


def sparse_attention(
    qkv: torch.Tensor, heads: int, pattern: Pattern, roles: Array, buffers: Buffers
) -> tuple[torch.Tensor, Backward]:
    """Attend along `pattern`, in matrices from `buffers`. Only the rows whose role is QUERY are written."""
    tokens, width = len(qkv), qkv.shape[1] // 3
    if not tokens == len(roles) == pattern.tokens or not qkv.is_contiguous():
        raise ValueError(f"expected {pattern.tokens} unbroken rows")
    out, stats = buffers.take(tokens, width), buffers.take(tokens, 3 * heads)

    def run(kernel: Callable[..., None], side: Side, *tensors: torch.Tensor) -> None:
        spans, token_ranges = side
        sizes, arrays = _sizes(heads, width), [tensor.numpy() for tensor in tensors]
        for_each(lambda ends: kernel(*ends, spans, roles, *sizes, *arrays), token_ranges)

    def backward(d_out: torch.Tensor) -> torch.Tensor:
        d_out, d_qkv = d_out.contiguous(), buffers.take(tokens, 3 * width)
        run(query_gradients, pattern.by_query, qkv, out, stats, d_out, d_qkv)
        run(key_gradients, pattern.by_key, qkv, stats, d_out, d_qkv)
        return d_qkv

    run(attend, pattern.by_query, qkv, out, stats)
    return out, backward


def biased_attention(
    qkv: torch.Tensor, pattern: Pattern, roles: Array, bias: torch.Tensor, d_bias: torch.Tensor
) -> tuple[torch.Tensor, Backward]:
    """Attend from each query to all tokens. bias: (DISTANCES, heads), whose gradient is added to `d_bias`."""
    tokens, width, heads = len(qkv), qkv.shape[1] // 3, bias.shape[1]
    out, stats = torch.zeros(tokens, width), torch.empty(tokens, 2 * heads)
    # The pieces do not depend on the number of threads, so neither does the order of any sum.
    pieces = np.array_split(np.flatnonzero(roles == QUERY).astype(np.int32), PIECES)
    sizes, bias = _sizes(heads, width), bias.contiguous()

    def run(kernel: Callable[..., None], piece: int, *tensors: torch.Tensor) -> None:
        scratch = np.empty((QUERIES, tokens), np.uint8), np.empty(tokens, np.int32)
        given = pattern.lists, *sizes, qkv.numpy(), bias.numpy(), *scratch
        kernel(pieces[piece], *given, *(tensor.numpy() for tensor in (out, stats, *tensors)))

    def backward(d_out: torch.Tensor) -> torch.Tensor:
        d_out, d_qkv = d_out.contiguous(), torch.zeros_like(qkv)
        d_kv, parts = torch.zeros(PIECES, tokens, 2 * width), torch.zeros(PIECES, *bias.shape)
        for_each(lambda i: run(all_gradients, i, d_out, d_qkv, d_kv[i], parts[i]), range(PIECES))
        d_qkv[:, width:] = d_kv.sum(0)
        d_bias.add_(parts.sum(0))[FAR] -= parts.sum((0, 1))
        return d_qkv

    for_each(lambda piece: run(attend_all, piece), range(PIECES))
    return out, backward


def attend_to_all(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, fused: bool, bias: torch.Tensor | None = None
) -> torch.Tensor:
    """Compute dense attention. q, k, v and the result are (heads, tokens, depth).

    bias: (heads, tokens, tokens)
    """
    if fused:
        mask = None if bias is None else bias[None].to(q.dtype)
        return torch.nn.functional.scaled_dot_product_attention(q[None], k[None], v[None], mask)[0]
    scores = q * q.shape[2] ** -0.5 @ k.mT
    return torch.softmax(scores if bias is None else scores + bias, dim=2) @ v


def by_distance(bias: torch.Tensor, distances: torch.Tensor) -> torch.Tensor:
    """Return (heads, tokens, tokens) biases, given those of each distance and head."""
    return bias.T.index_select(1, distances.flatten().int()).view(-1, *distances.shape)


def dense_attention(
    qkv: torch.Tensor,
    heads: int,
    fused: bool,
    biased: tuple[Pattern, torch.Tensor, torch.Tensor] | None = None,
) -> tuple[torch.Tensor, Backward]:
    """Attend from every token to all, by torch. Nothing is kept: the backward pass computes it again.

    `biased` is (the pattern, the bias by distance, the tensor that the bias's gradient is added to).
    """

    def compute(source: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        q, k, v = source.view(len(source), 3, -1, heads).permute(1, 3, 0, 2).contiguous()
        spread = by_distance(bias, torch.from_numpy(distance_matrix(biased[0]))) if biased else None
        out = attend_to_all(q, k, v, fused, spread)
        return out.permute(1, 2, 0).reshape(len(source), -1).contiguous()

    def backward(d_out: torch.Tensor) -> torch.Tensor:
        with torch.enable_grad():
            leaves = [each.detach().requires_grad_() for each in (qkv, bias)]
            d_qkv, d_bias = torch.autograd.grad(compute(*leaves), leaves, d_out, allow_unused=True)
        if biased:
            biased[2].add_(d_bias)
        return d_qkv

    bias = biased[1] if biased else torch.empty(0)
    return compute(qkv, bias), backward
