"""One side of the partitioning benchmark. Both may make a part a tenth larger than the mean."""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from graphmill.graph.csr import Graph


def graphmill(folder: Path, parts: int) -> tuple[float, np.ndarray]:
    from graphmill.graph.fennel import PART, write_partition
    from graphmill.store.artifacts import Artifact, Draft

    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        write_partition(Artifact("edges", "", folder, {}), parts, Draft(Path(out)))
        return time.perf_counter() - start, np.load(Path(out) / PART)


def metis(folder: Path, parts: int) -> tuple[float, np.ndarray]:
    """k-way, without self-loops, which it does not allow."""
    import pymetis

    graph, kind = Graph(folder), pymetis.zero_copy_dtype()
    owners = np.repeat(np.arange(graph.nodes, dtype=np.int32), np.diff(graph.offsets))
    kept = (neighbors := graph.neighbors.read()) != owners
    offsets = np.append(0, np.cumsum(np.bincount(owners[kept], minlength=graph.nodes)))
    lists = pymetis.CSRAdjacency(offsets.astype(kind), neighbors[kept].astype(kind))
    del graph, owners, kept, neighbors, offsets
    start, options = time.perf_counter(), pymetis.Options(ufactor=100)
    _, part = pymetis.part_graph(parts, lists, recursive=False, options=options)
    return time.perf_counter() - start, np.asarray(part)


def main(side: str, folder: str, parts: str) -> None:
    seconds, part = {"graphmill": graphmill, "metis": metis}[side](Path(folder), int(parts))
    graph, crossing = Graph(Path(folder)), 0
    for first, offsets, neighbors in graph.scan():
        own = np.repeat(part[first : first + len(offsets) - 1], np.diff(offsets))
        crossing += int((own != part[neighbors]).sum())
    imbalance = np.bincount(part).max() * int(parts) / graph.nodes
    print(json.dumps({"seconds": seconds, "cut": crossing / graph.entries, "imbalance": imbalance}))


if __name__ == "__main__":
    main(*sys.argv[1:])
