"""Computes a batch's softmax or binary cross-entropy loss on a GPU, and fills the batch's `d_` gradients."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.nn import functional

from graphmill.engines.kge.kernels import gpu_softmax
from graphmill.runtime.kernels.gpu_jit import tile_of, tiles_in

FUSED_WIDTH = 256
"""A tile of wider rows does not fit the registers."""

AllReduce = Callable[[torch.Tensor], None]


class GpuBatch(NamedTuple):
    ids: torch.Tensor
    """The ids of `rows`. Under softmax: each query's source, then each group's negatives."""
    rows: torch.Tensor
    queries: torch.Tensor
    pair_scores: torch.Tensor
    """(queries, 2): the scores of each query's answer and source. Under "bce" the first is its bias."""
    d_rows: torch.Tensor
    d_queries: torch.Tensor
    d_pair_scores: torch.Tensor


def fused_softmax(batch: GpuBatch, group: int, offset: float) -> torch.Tensor:
    """Return the softmax loss. `group` queries share negatives, whose scores are raised by `offset`."""
    count, width = batch.queries.shape
    groups, padded = tiles_in(count, group), tile_of(width, 16)
    per_group = (len(batch.ids) - count) // groups
    negatives = batch.rows[count:].to(batch.queries.dtype)
    shifts, losses = batch.pair_scores.new_empty(2, count)
    inputs = batch.queries, negatives, batch.ids, batch.ids[count:], shifts
    row_bytes = padded * negatives.itemsize
    tile, step = (64, 64) if row_bytes <= 256 else (64, 32) if row_bytes <= 512 else (32, 16)
    sizes = count, group, per_group, width, padded, tile, step
    rest = batch.pair_scores, batch.d_pair_scores, batch.d_queries, losses, offset
    gpu_softmax.by_query[tiles_in(group, tile), groups](*inputs, *rest, *sizes, num_stages=2)
    gpu_softmax.by_negative[tiles_in(per_group, tile), groups](
        *inputs, batch.d_rows[count:], *sizes, num_stages=2
    )
    return torch.sum(losses)


def stored_softmax(
    batch: GpuBatch, group: int, offset: float, all_reduce: AllReduce
) -> torch.Tensor:
    """Return the same loss as `fused_softmax`, through a matrix of scores that workers can sum."""
    count, width = batch.queries.shape
    groups = tiles_in(count, group)

    def grouped(rows: torch.Tensor) -> torch.Tensor:
        return functional.pad(rows, (0, 0, 0, groups * group - count)).view(groups, group, -1)

    queries, ends = grouped(batch.queries), batch.ids[:count].view(-1, 2)
    negatives = batch.rows[count:].view(groups, -1, width).to(queries.dtype)
    sources, answers = grouped(ends.view(-1, 1)), grouped(ends.flip(1).view(-1, 1))
    scores = torch.cat([grouped(batch.pair_scores), queries @ negatives.mT], 2)
    all_reduce(scores)
    negative_ids = batch.ids[count:].view(groups, 1, -1)
    scores[..., 1:2].masked_fill_(sources == answers, -torch.inf)
    is_an_end = (negative_ids == sources) | (negative_ids == answers)
    scores[..., 2:].add_(offset).masked_fill_(is_an_end, -torch.inf)
    logs = scores.log_softmax(2)
    loss, probabilities = -logs.flatten(0, 1)[:count, 0].sum(), logs.exp_()
    probabilities[..., 0] -= 1
    batch.d_pair_scores.copy_(probabilities.flatten(0, 1)[:count, :2])
    probabilities = probabilities[..., 2:].to(queries.dtype)
    batch.d_queries.copy_((probabilities @ negatives).flatten(0, 1)[:count])
    batch.d_rows[count:] = (probabilities.mT @ queries).flatten(0, 1)
    return loss


def binary_loss(batch: GpuBatch, components: int, n3: float, all_reduce: AllReduce) -> torch.Tensor:
    """Return the binary cross-entropy. A query's rows are its source, its answer and its negatives."""
    count, width = batch.queries.shape
    queries = batch.queries[:, None]
    candidates = batch.rows.view(count, -1, width)[:, 1:]
    d_candidates = batch.d_rows.view(count, -1, width)[:, 1:]
    scores = (candidates * queries).sum(2) + batch.pair_scores[:, :1]
    all_reduce(scores)
    scores[:, 0].neg_()
    d_scores = scores.sigmoid()
    d_scores[:, 0].neg_()
    torch.mul(d_scores[..., None], queries, out=d_candidates)
    answers = candidates[:, 0].view(count, components, -1)
    d_candidates[:, 0] += (3 * n3 * answers * answers.norm(dim=1, keepdim=True)).flatten(1)
    torch.sum(d_scores[..., None] * candidates, 1, out=batch.d_queries)
    batch.d_pair_scores[:, 0] = d_scores.sum(1)
    return functional.softplus(scores).sum()
