"""Writes to a draft laid-out features or neighbor means as a patch on the last run's, exact to the bit."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from graphmill.graph.column_means import column_means
from graphmill.graph.csr import Graph
from graphmill.graph.csr_growth import changed_lists
from graphmill.graph.diffusion import needed_by, nodes_in
from graphmill.graph.features import DiskFeatures, MemoryFeatures, empty_rows
from graphmill.graph.layout import INDEX_BYTES, ORDER
from graphmill.graph.patches import LARGEST_SHARE, PatchWriter, changed_rows, open_features
from graphmill.runtime.arrays import Array, NodeIds, Rows, inverse
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Store


def _earlier(
    store: Store, stage: str, rows: Artifact
) -> Iterator[tuple[Artifact, Artifact, Array]]:
    """Yield the last run's artifacts of a stage, each with its layout and a mask of the changed `rows`."""
    for each in store.earlier(stage):
        inputs = store.inputs_of(each)
        if inputs and (changed := changed_rows(inputs[0], rows)) is not None:
            yield each, inputs[1], changed


def refresh_feature_layout(
    store: Store, features: Artifact, layout: Artifact, dtype: str, draft: Draft, memory: int
) -> bool:
    """Write the features in the layout's order as a patch, or return False if that would gain nothing."""
    for earlier, old_layout, changed in _earlier(store, "feature-layout", features):
        order, before = np.load(layout / ORDER), np.load(old_layout / ORDER)
        if len(before) > len(order) or open_features(earlier).dtype != dtype:
            continue
        changed = changed[order]
        changed[: len(before)] |= before != order[: len(before)]
        changed[len(before) :] = True
        nodes = nodes_in(changed)
        if len(nodes) > LARGEST_SHARE * len(order):
            continue
        source = open_features(features)
        step = max(1, memory // (4 * source.width + INDEX_BYTES))
        block = empty_rows(min(step, len(nodes)), source.width, dtype)
        with PatchWriter(earlier, draft) as writer:
            for some in (nodes[at : at + step] for at in range(0, len(nodes), step)):
                source.take(order[some], block)
                writer.put(some, block[: len(some)])
        return True
    return False


def _means(
    graph: Graph, nodes: NodeIds, features: DiskFeatures, memory: int, scratch: Path
) -> Iterator[tuple[NodeIds, Rows]]:
    """Take the means from only the rows that they need, if those are sure to fit the memory."""
    if int(graph.degrees(nodes).sum()) * (features.row_bytes + INDEX_BYTES) > memory // 2:
        return column_means(graph, nodes, features, None, memory, scratch)
    wanted = nodes_in(needed_by(graph, nodes, 2)[0])
    rows = empty_rows(len(wanted), features.width, features.dtype)
    features.take(wanted, rows)
    row_of = inverse(wanted, graph.nodes)
    return column_means(graph, nodes, MemoryFeatures(rows), row_of, memory // 2, scratch)


def refresh_means(
    store: Store, laid_out: Artifact, layout: Artifact, draft: Draft, memory: int, scratch: Path
) -> bool:
    """Write the neighbor means as a patch, or return False if that would gain nothing."""
    for earlier, old_layout, changed in _earlier(store, "neighbor-means", laid_out):
        old, graph = Graph(old_layout.path), Graph(layout.path)
        if old.nodes > graph.nodes:
            continue
        # A list that holds a new node has changed in any case.
        senders = changed if changed[: old.nodes].any() else None
        nodes = nodes_in(changed_lists(old, graph, senders))
        del old, changed, senders
        if len(nodes) > LARGEST_SHARE * graph.nodes:
            continue
        with PatchWriter(earlier, draft) as writer, Bar("neighbor means", len(nodes)) as bar:
            features = open_features(laid_out)
            blocks = _means(graph, nodes, features, memory, scratch) if len(nodes) else ()
            for some, means in blocks:
                writer.put(some, means)
                bar.advance(len(some))
        return True
    return False
