"""Pools each owner's rows by a weighted mean after a ReLU: by kernels on a CPU, and by torch elsewhere.

A row's last number is the logarithm of its weight. An owner without rows gets zeros.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from graphmill.runtime.arrays import NodeIds, Rows
from graphmill.runtime.kernels.jit import fast_sum_kernel, no_alloc_kernel
from graphmill.runtime.threads import over_ranges

LIMIT = 20.0
"""A weight's logarithm is held within this of zero."""


def plain_pool(rows: Tensor, offsets: NodeIds) -> Tensor:
    count = len(offsets) - 1
    owners = torch.from_numpy(np.repeat(np.arange(count), np.diff(offsets))).to(rows.device)
    weights = rows[:, -1].clamp(-LIMIT, LIMIT).exp()
    shares = weights / weights.new_zeros(count).index_add(0, owners, weights)[owners]
    weighted = rows[:, :-1].relu() * shares[:, None]
    return rows.new_zeros(count, rows.shape[1] - 1).index_add(0, owners, weighted)


@no_alloc_kernel
def _forward(start: int, stop: int, rows: Rows, offsets: NodeIds, shares: Rows, out: Rows) -> None:
    for i in range(start, stop):
        total, mean = np.float32(0), out[i]
        for j in range(offsets[i], offsets[i + 1]):
            shares[j] = np.exp(np.float32(min(max(rows[j, -1], -LIMIT), LIMIT)))
            total += shares[j]
        for j in range(offsets[i], offsets[i + 1]):
            share, row = shares[j] / total, rows[j]
            shares[j] = share
            for k in range(len(mean)):
                mean[k] += share * max(row[k], np.float32(0))


@fast_sum_kernel
def _backward(
    start: int,
    stop: int,
    rows: Rows,
    offsets: NodeIds,
    shares: Rows,
    means: Rows,
    d_means: Rows,
    out: Rows,
) -> None:
    for i in range(start, stop):
        mean, gradient = means[i], d_means[i]
        for j in range(offsets[i], offsets[i + 1]):
            share, row, d_row, d_weight = shares[j], rows[j], out[j], np.float32(0)
            for k in range(len(mean)):
                d_weight += gradient[k] * (max(row[k], np.float32(0)) - mean[k])
                d_row[k] = share * gradient[k] if row[k] > 0 else np.float32(0)
            d_row[-1] = share * d_weight if abs(row[-1]) <= LIMIT else np.float32(0)


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, offsets: NodeIds) -> Tensor:
        values, count = rows.detach().contiguous().numpy(), len(offsets) - 1
        shares = np.empty(len(values), np.float32)
        means = np.zeros((count, values.shape[1] - 1), np.float32)
        cost = values.size / max(1, 8 * count)
        over_ranges(_forward, count, cost, values, offsets, shares, means)
        context.saved = values, offsets, shares, means
        return torch.from_numpy(means)

    @staticmethod
    def backward(context: Any, d_means: Tensor) -> tuple[Tensor, None]:
        out, count = np.empty_like(context.saved[0]), len(d_means)
        cost = out.size / max(1, 8 * count)
        over_ranges(_backward, count, cost, *context.saved, d_means.contiguous().numpy(), out)
        return torch.from_numpy(out), None


def pool(rows: Tensor, offsets: NodeIds) -> Tensor:
    return _Pool.apply(rows, offsets) if rows.is_cpu else plain_pool(rows, offsets)  # type: ignore[no-untyped-call]
