"""The training labels that a version keeps, and their nodes in whichever graph it is run on.

Nodes are found by the hashes of their ids. Another graph may use the same ids for other things, so a
version also keeps some of its own graph's edges, and uses its labels only where those are found again.
"""

import numpy as np

from graphmill.blending.facts import KNOWN, KNOWN_EDGES, KNOWN_HASHES
from graphmill.blending.propagation import KnownLabels, Positions, halves_of
from graphmill.graph.csr import Graph
from graphmill.ingest.dataset import Dataset
from graphmill.ingest.facts import Ids
from graphmill.ingest.ids.name_index import hash_names
from graphmill.ingest.ids.node_ids import all_names, names_at
from graphmill.objectives.label_files import labelled, load_labels, save_labels
from graphmill.objectives.samples import sample_places
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.store.artifacts import Artifact, Draft

KEPT_EDGES, LEAST_FOUND = 256, 0.25
"""A version keeps this many edges, and knows its graph again if this share of them is found."""


def write_known(dataset: Dataset, draft: Draft) -> None:
    """Write the training labels, their nodes' hashes and a sample of the edges into `draft`."""
    np.save(draft / KNOWN_HASHES, np.load(dataset.split / "train_hashes.npy"))
    save_labels(draft, KNOWN, labelled(dataset, "train")[1])
    graph = Graph(dataset.edges.path)
    some = sample_places(graph.entries, KEPT_EDGES)
    sources = [graph.neighbors.read(at, at + 1)[0] for at in some.tolist()]
    ends = np.concatenate([np.searchsorted(graph.offsets, some, "right") - 1, sources])
    np.save(draft / KNOWN_EDGES, hash_names(names_at(dataset.ids, ends)).reshape(2, -1))


def _rows_of(hashes: Array, ids: Ids) -> NodeIds:
    """Return the input row that has each hash, or -1."""
    distinct, places = np.unique(hashes, return_inverse=True)
    rows, first = np.full(len(distinct), -1, np.int32), 0
    for names in all_names(ids.path, ids.facts):
        own = hash_names(names)
        order = np.argsort(own)
        at = np.searchsorted(distinct, own[order]).clip(max=len(distinct) - 1)
        found = distinct[at] == own[order]
        rows[at[found]] = first + order[found]
        first += len(names)
    return rows[places]


def known_labels(
    version: Artifact, outputs: int, ids: Ids, positions: Positions, graph: Graph
) -> KnownLabels | None:
    """Return a version's training labels on this graph, or None if the graph is another one."""
    hashes, edges = np.load(version / KNOWN_HASHES), np.load(version / KNOWN_EDGES)
    rows = _rows_of(np.concatenate([hashes, edges.ravel()]), ids)
    nodes = np.where(rows < 0, -1, positions(rows))
    found = sum(
        min(target, source) >= 0
        and source in graph.neighbors.read(*graph.offsets[target : target + 2].tolist())
        for target, source in nodes[len(hashes) :].reshape(2, -1).T.tolist()
    )
    if found < LEAST_FOUND * edges.shape[1]:
        return None
    return KnownLabels(
        nodes[: len(hashes)], halves_of(hashes), load_labels(version, KNOWN, outputs)
    )
