"""Kernels for the steps between two layers' products: bias, ReLU, dropout and the neighbors' mean."""

import numpy as np

from graphmill.graph.features import gather_mean
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.kernels.jit import kernel, mix, prefetch_row


@kernel
def activate(start: int, stop: int, rows: Rows, bias: Rows, dropout: float, key: int) -> None:
    """rows = dropout(relu(rows + bias)), in place. The mask is a function of (key, row, column).

    rows: (U, H)   bias: (H,)
    """
    threshold, scale = np.uint32(dropout * 2**32), np.float32(1 / (1 - dropout))
    for i in range(start, stop):
        row, salt = rows[i], np.uint32(mix(np.uint64(key) + np.uint64(i)))
        for j in range(len(row)):
            # 32-bit arithmetic throughout, so that the hash vectorizes with the rest.
            bits = np.uint32(np.uint32(salt ^ np.uint32(j)) * np.uint32(0x9E3779B1))
            bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(0x85EBCA6B))
            bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(13))) * np.uint32(0xC2B2AE35))
            value = (row[j] + bias[j]) * scale
            row[j] = np.float32(0) if (value <= 0) | (bits < threshold) else value


@kernel
def join_mean(
    start: int, stop: int, rows: Rows, offsets: NodeIds, neighbors: NodeIds, out: Rows
) -> None:
    """out[v] = [rows[v], mean of rows over v's neighbors].

    rows: (U, H)   offsets: (V + 1,)   out: (V, 2H)
    """
    for i in range(start, stop):
        target, row = out[i], rows[i]
        for j in range(len(row)):
            target[j] = row[j]
    gather_mean(start, stop, rows, offsets, neighbors, out, rows.shape[1])


@kernel
def transpose(offsets: NodeIds, neighbors: NodeIds, count: int) -> tuple[Array, Array]:
    """Return (offsets, readers): for each of `count` input rows, the output rows that read it."""
    starts, readers = np.zeros(count + 2, np.int32), np.empty(len(neighbors), np.int32)
    for source in neighbors:
        starts[source + 2] += 1
    for i in range(2, count + 2):
        starts[i] += starts[i - 1]
    for reader in range(len(offsets) - 1):
        for edge in range(offsets[reader], offsets[reader + 1]):
            readers[starts[neighbors[edge] + 1]] = reader
            starts[neighbors[edge] + 1] += 1
    return starts[:-1], readers


@kernel
def spread_gradient(
    start: int,
    stop: int,
    joined: Rows,
    offsets: NodeIds,
    starts: NodeIds,
    readers: NodeIds,
    dropout: float,
    rows: Rows,
) -> None:
    """Backpropagate through `join_mean` and `activate`, writing over the activations themselves.

    joined: (V, 2H) the gradient of join_mean's output   starts, readers: from `transpose`
    rows: (U, H) in, activate's output, of which only the sign is needed; out, its input's gradient
    """
    width, scale = rows.shape[1], np.float32(1 / (1 - dropout))
    total = np.zeros(width, np.float32)
    for i in range(start, stop):
        if i < len(joined):
            direct = joined[i]
            for j in range(width):
                total[j] = direct[j]
        for edge in range(starts[i], starts[i + 1]):
            if edge + 2 < len(readers):
                prefetch_row(joined[:, width:], readers[edge + 2])
            reader = readers[edge]
            share = np.float32(1 / (offsets[reader + 1] - offsets[reader]))
            mean = joined[reader, width:]
            for j in range(width):
                total[j] += share * mean[j]
        row = rows[i]
        for j in range(width):
            row[j] = scale * total[j] if row[j] > 0 else np.float32(0)
            total[j] = 0
