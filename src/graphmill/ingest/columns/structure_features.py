"""Features for nodes that have none: their degrees, and where they lie in the graph.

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
from graphmill.ingest.facts import Encoder
from graphmill.ingest.ids.name_index import hash_names
from graphmill.runtime.arrays import Rows
from graphmill.runtime.progress import Bar

SIGNS, HOPS = 64, 4
ENCODER: Encoder = {"kind": "structure", "columns": [], "width": SIGNS + 2}


def structure_rows(
    edges: Path, ids: Iterable[pl.Series], scratch: Path, memory: int
) -> Iterator[Rows]:
    graph = Graph(edges)
    nodes = np.arange(graph.nodes, dtype=np.int32)

    def starts() -> Iterator[Rows]:
        done = 0
        for names in ids:
            bits = np.unpackbits(hash_names(names, 1).astype("<u8").view(np.uint8)).reshape(
                -1, SIGNS
            )
            degrees, done = graph.degrees(nodes[done : done + len(names)]), done + len(names)
            yield np.column_stack(
                [bits * np.float32(2) - 1, np.log1p(degrees, dtype=np.float32) / 2]
            )

    hops = spill_columns(starts(), graph.nodes, [0, SIGNS + 1], np.float32, scratch)
    with Bar("structure", HOPS) as bar:
        for _ in bar.counting(range(HOPS), lambda _: 1):
            means = (block for _, block in neighbor_means(graph, nodes, hops[-1], None, memory))
            hops += spill_columns(means, graph.nodes, [0, SIGNS + 1], np.float32, scratch)
    for (_, own), (_, near), *far in zip(*(each.scan(1 << 13) for each in hops), strict=True):
        signs = [rows[:, :SIGNS] for _, rows in far]
        mixed = sum(
            each / np.sqrt(np.square(each).mean(axis=1, keepdims=True) + 1e-12) for each in signs
        )
        yield np.column_stack([own[:, -1], near[:, -1], mixed / np.float32(len(signs))])
