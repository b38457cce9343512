"""Defines the stages that write a graph's partition, sequences, layout and laid-out features.

They are here, and not only among the tasks, because `predict --data` runs them without Prefect. Importing
this loads no kernel.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from graphmill.graph.defaults import default_parts
from graphmill.graph.facts import FEATURES, PATCHED, Edges, Partition, PartitionFacts, SequenceFacts
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Stage, Store

if TYPE_CHECKING:
    from graphmill.graph.features import DiskFeatures

MOST_GROWTH = 4 / 3
"""A partition is made anew once the graph has this many times the nodes that it was made for."""


@dataclass(frozen=True)
class Matrix:
    """Ingested features, and how to open them."""

    artifact: Artifact
    open: Callable[[], AbstractContextManager["DiskFeatures"]]

    def key_of_rows(self, start: int, stop: int) -> str:
        """Return a key for a range of rows, which stays while only others are patched or added."""
        import numpy as np

        files = self.artifact.files
        patched = np.load(self.artifact / PATCHED, "r") if PATCHED in files else ()
        low, high = np.searchsorted(patched, np.array([start, stop], np.int32))
        if FEATURES not in files or low != high:
            return self.artifact.key
        return files[FEATURES]["xxh3"]


def _may_grow(earlier: Partition, nodes: int, parts: int) -> bool:
    fitted = earlier.facts.get("fitted")
    if not fitted or nodes > MOST_GROWTH * fitted["nodes"]:
        return False
    by_default = (fitted["parts"], parts) == (default_parts(fitted["nodes"]), default_parts(nodes))
    return by_default or parts == fitted["parts"]


def partition_stage(
    edges: Edges, parts: int, earlier: Partition | None = None
) -> Stage[PartitionFacts]:
    """Cut the graph, or put its new nodes in the parts of an `earlier` partition."""
    earlier = earlier if earlier and _may_grow(earlier, edges.facts["nodes"], parts) else None

    def build(draft: Draft) -> PartitionFacts:
        from graphmill.graph.cutting import grow_partition
        from graphmill.graph.fennel import write_partition

        grown = earlier and grow_partition(edges, earlier, draft)
        return (grown or write_partition(edges, parts, draft)) | {"made_for": [edges.key, parts]}

    return Stage("partition", 2, [edges, *filter(None, [earlier])], parts, build)


def sequences_stage(edges: Edges, parts: Partition, count: int) -> Stage[SequenceFacts]:
    def build(draft: Draft) -> SequenceFacts:
        from graphmill.graph.cutting import write_sequences

        return write_sequences(edges, parts, count, edges.facts["directed"], draft)

    return Stage("sequences", 1, [edges, parts], count, build)


def layout_stage(
    edges: Edges, parts: Artifact, by_part: bool, memory: int, settled: int | None = None
) -> Stage:
    """Only the first `settled` nodes are put in the order of their parts, and the rest follow."""

    def build(draft: Draft) -> None:
        from graphmill.graph.layout import write_layout

        write_layout(edges, parts if by_part else None, draft, memory, settled)

    grown = by_part and settled not in (None, edges.facts["nodes"])
    return Stage("layout", 1, [edges, parts], [settled] if grown else by_part, build)


def feature_layout_stage(
    store: Store, matrix: Matrix, layout: Artifact, dtype: str, memory: int
) -> Stage:
    def build(draft: Draft) -> None:
        from graphmill.graph.layout import write_feature_layout
        from graphmill.graph.refreshing import refresh_feature_layout

        if refresh_feature_layout(store, matrix.artifact, layout, dtype, draft, memory):
            return
        with matrix.open() as features:
            write_feature_layout(features, layout, dtype, draft, memory)

    return Stage("feature-layout", 1, [matrix.artifact, layout], dtype, build)
