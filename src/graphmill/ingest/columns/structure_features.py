"""Derives features for nodes that have none from the graph, writing each hop to a scratch folder.

Each node starts with random signs, from the hash of its id. Averaged over neighbors a few times, they
come to be alike within a community (Chen et al., FastRP, 2019), and change little as the graph grows.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from graphmill.graph.aggregate import neighbor_means
from graphmill.graph.csr import Graph
from graphmill.graph.spill import spill_columns
from graphmill.ingest.facts import ColumnEncoder
from graphmill.ingest.ids.name_index import hash_names
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.progress import Bar

SIGNS, HOPS = 64, 4
ENCODER: ColumnEncoder = {"kind": "structure", "columns": [], "width": SIGNS + 2}


def sign_hashes(names: pl.Series) -> Array:
    return hash_names(names, 1)


def first_rows(hashes: Array, degrees: Array) -> Rows:
    """Return the rows that are averaged: a node's signs, and the logarithm of its degree."""
    bits = np.unpackbits(hashes.astype("<u8").view(np.uint8)).reshape(-1, SIGNS)
    return np.column_stack([bits * np.float32(2) - 1, np.log1p(degrees, dtype=np.float32) / 2])


def features_from(hops: list[Rows]) -> Rows:
    """Return some nodes' features, given their first rows and those rows' means at each hop."""
    signs = [rows[:, :SIGNS] for rows in hops[2:]]
    mixed = sum(x / np.sqrt(np.square(x).mean(axis=1, keepdims=True) + 1e-12) for x in signs)
    return np.column_stack([hops[0][:, -1], hops[1][:, -1], mixed / np.float32(len(signs))])


def structure_rows(
    edges: Path, ids: Iterable[pl.Series], scratch: Path, memory: int
) -> Iterator[Rows]:
    """Yield all nodes' features in blocks. Each hop's means are written to files in `scratch`."""
    graph = Graph(edges)
    nodes = np.arange(graph.nodes, dtype=np.int32)

    def starts() -> Iterator[Rows]:
        done = 0
        for names in ids:
            degrees = graph.degrees(nodes[done : done + len(names)])
            done += len(names)
            yield first_rows(sign_hashes(names), degrees)

    hops = spill_columns(starts(), graph.nodes, [0, SIGNS + 1], np.float32, scratch)
    with Bar("structure", HOPS) as bar:
        for _ in bar.counting(range(HOPS), lambda _: 1):
            means = (block for _, block in neighbor_means(graph, nodes, hops[-1], None, memory))
            hops += spill_columns(means, graph.nodes, [0, SIGNS + 1], np.float32, scratch)
    for blocks in zip(*(each.scan(1 << 13) for each in hops), strict=True):
        yield features_from([rows for _, rows in blocks])
