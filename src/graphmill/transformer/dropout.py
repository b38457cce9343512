"""Dropout whose mask follows the node and the column, and so neither the tile, the worker nor the order."""

from typing import Any

import numpy as np
import torch

from graphmill.runtime.arrays import NodeIds, Rows
from graphmill.runtime.jit import kernel, mix


@kernel
def drop_rows(rows: Rows, ids: NodeIds, rate: float, key: np.uint64, out: Rows) -> None:
    limit, scale = np.uint32(rate * 2.0**32), np.float32(1 / (1 - rate))
    for i in range(len(rows)):
        stream = np.uint32(mix(key + np.uint64(ids[i])))
        for j in range(rows.shape[1]):
            bits = np.uint32(np.uint32(stream + np.uint32(j)) * np.uint32(0x9E3779B1))
            bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(0x85EBCA77))
            out[i, j] = rows[i, j] * (scale if bits >= limit else np.float32(0))


def _dropped(rows: torch.Tensor, *mask: Any) -> torch.Tensor:
    out = torch.empty(rows.shape)
    drop_rows(rows.detach().contiguous().numpy(), mask[0], mask[1], mask[2], out.numpy())
    return out


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: torch.Tensor, mask: tuple[Any, ...]) -> torch.Tensor:
        context.mask = mask
        return _dropped(rows, *mask)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _dropped(gradient, *context.mask), None


def dropout(
    rows: torch.Tensor, ids: NodeIds, rate: float, key: int | None, site: int
) -> torch.Tensor:
    """`key` is the step's, or None in evaluation. `site` tells apart the places in the network."""
    if key is None or not rate:
        return rows
    mask = ids, float(rate), np.uint64((key + (site << 40)) % 2**64)
    return _Dropout.apply(rows, mask)  # type: ignore[no-any-return,no-untyped-call]
