"""The `sequences` stage: which nodes share a sequence."""

import numpy as np

from graphmill.graph.csr import Graph
from graphmill.graph.fennel import PART
from graphmill.store.artifacts import Artifact, Draft


def write_sequences(
    edges: Artifact, partition: Artifact, count: int, directed: bool, draft: Draft
) -> None:
    """Cut the partition's order into `count` runs of equal length, labelled or not."""
    graph = Graph(edges.path)
    starts, sequence = np.arange(count + 1) * graph.nodes // count, np.empty(graph.nodes, np.int32)
    sequence[np.argsort(np.load(partition / PART), kind="stable")] = np.repeat(
        np.arange(count, dtype=np.int32), np.diff(starts)
    )
    inside = np.zeros(count, np.int64)
    for first, offsets, neighbors in graph.scan():
        owners = np.repeat(sequence[first : first + len(offsets) - 1], np.diff(offsets))
        inside += np.bincount(owners[owners == sequence[neighbors]], minlength=count)
    np.save(draft / PART, sequence)
    draft.facts |= {
        "starts": starts.tolist(),
        "longest": int(np.diff(starts).max()),
        "most_edges": int(inside.max()),
        "edges_kept": int(inside.sum()) / graph.entries if graph.entries else 1.0,
        "directed": directed,
    }
