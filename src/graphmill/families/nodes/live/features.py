"""The features of a stored graph's nodes, and of new ones, as they would be in the merged graph."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from graphmill.engines.quantize.code_features import CodeFeatures
from graphmill.engines.quantize.facts import is_codes
from graphmill.families.nodes.facts import NodeVersion
from graphmill.families.nodes.live.rows import NewNodes, NodeRowReader
from graphmill.families.nodes.scoring.joined_features import EmbeddingTable
from graphmill.families.nodes.scoring.outputs import Scoring
from graphmill.families.nodes.scoring.preparing import source_of_features
from graphmill.graph.csr import Graph
from graphmill.graph.diffusion import nodes_in
from graphmill.graph.facts import FEATURES
from graphmill.graph.message_copies import are_among, hash_files, message_files, message_hashes
from graphmill.graph.message_means import message_totals
from graphmill.graph.pair_lists import find_hashes
from graphmill.graph.scattered import ScatteredFeatures
from graphmill.ingest.columns import structure_features as structure
from graphmill.ingest.columns.encoders import width_of
from graphmill.ingest.ids.node_ids import all_names
from graphmill.runtime.arrays import NO_NODES, Array, NodeIds, Rows
from graphmill.sampling.overlay import OverlaidGraph

STRUCTURE_EDGES = 1 << 17
HUB_DEGREE = 256
"""A service holds in memory the rows around nodes with at least this many neighbors."""


@dataclass(frozen=True)
class Messages:
    """Each new edge has a row for each direction in which it carries a message."""

    pairs: NodeIds
    values: Rows
    """Each has its weight, followed by its encoded columns."""


@dataclass(frozen=True)
class MergedFeatures:
    """The stored features, with the rows that one request adds or changes laid over them."""

    stored: "StoredFeatures"
    graph: OverlaidGraph
    changed: NodeIds
    """These nodes are new, or have other features than are stored. They are sorted."""
    rows: Rows

    @property
    def has_means(self) -> bool:
        """Return whether the stored neighbor means can be brought up to date."""
        return bool(self.stored.means) and len(self.changed) == self.graph.new

    def _fill(self, nodes: NodeIds, out: Rows) -> None:
        self.stored.own.take(np.minimum(nodes, self.graph.stored - 1), out)
        if len(self.changed):
            places = find_hashes(self.changed, nodes)
            found = places >= 0
            out[found] = self.rows[places[found]]

    def own(self, nodes: NodeIds) -> Rows:
        out = np.empty((len(nodes), self.stored.width), np.float32)
        self._fill(nodes, out)
        return out

    @cached_property
    def _added(self) -> tuple[NodeIds, Array, Array]:
        """Return the nodes with added edges, and the factor and the term that update their means."""
        graph = self.graph
        touched, firsts, counts = np.unique(graph.receivers, return_index=True, return_counts=True)
        degrees = graph.degrees(touched).astype(np.float32)[:, None]
        sums = np.add.reduceat(self.own(graph.senders), firsts)
        return touched, 1 - counts[:, None].astype(np.float32) / degrees, sums / degrees

    def with_means(self, nodes: NodeIds) -> Rows:
        assert self.stored.means
        out = np.empty((len(nodes), 2 * self.stored.width), np.float32)
        own_rows, means = out[:, : self.stored.width], out[:, self.stored.width :]
        self._fill(nodes, own_rows)
        self.stored.means.take(np.minimum(nodes, self.graph.stored - 1), means)
        means[nodes >= self.graph.stored] = 0
        if len(self.graph.receivers):
            touched, factors, terms = self._added
            places = find_hashes(touched, nodes)
            found = places >= 0
            own = places[found]
            means[found] = factors[own] * means[found] + terms[own]
        return out


class StoredFeatures:
    """Reads the stored nodes' features. `merged` lays a request's rows over them, in memory only."""

    def __init__(
        self,
        scoring: Scoring,
        version: NodeVersion,
        reader: NodeRowReader,
        input_rows: NodeIds,
        is_small: bool,
    ) -> None:
        """A graph that `is_small` is held in memory."""
        self._scoring, self._version, self._reader = scoring, version, reader
        self._input_rows, self._is_small = input_rows, is_small
        features, means = scoring.graph["features"], scoring.graph.get("means")
        self.own = (
            CodeFeatures(features, input_rows)
            if is_codes(features)
            else ScatteredFeatures(features, is_small)
        )
        self.means = ScatteredFeatures(means, is_small) if means else None
        self.width = self.own.width
        dense = None if is_codes(features) else features / FEATURES
        self._dtype = np.load(dense, mmap_mode="r").dtype if dense else np.float32

    def keep_around_hubs(self, memory: int) -> None:
        """Hold in `memory` the rows of the longest neighbor lists, which cause the slowest answers."""
        files = [each for each in (self.own, self.means) if isinstance(each, ScatteredFeatures)]
        if self._is_small or not files:
            return
        graph = Graph(self._scoring.graph["layout"].path)
        degrees, memory = np.diff(graph.offsets), max(0, memory - 4 * len(files) * graph.nodes)
        most = memory // sum(each.row_bytes for each in files)
        hubs = nodes_in(degrees >= HUB_DEGREE)
        hubs = hubs[np.argsort(-degrees[hubs], kind="stable")]
        # Lists share nodes, so more of them are read than could fit otherwise.
        neighbors = graph.lists(hubs[np.cumsum(degrees[hubs]) <= 2 * most])[1]
        nodes, firsts = np.unique(neighbors, return_index=True)
        if len(nodes):
            kept = np.sort(nodes[np.argsort(firsts)[:most]])
            for each in files:
                each.keep(kept)

    @cached_property
    def _hashes(self) -> Array:
        ids = self._scoring.graph["ids"]
        return np.concatenate([*map(structure.sign_hashes, all_names(ids.path, ids.facts))])

    @cached_property
    def _totals(self) -> Rows:
        return message_totals(message_files(self._scoring.graph["messages"]), len(self._input_rows))

    @cached_property
    def _message_hashes(self) -> list[Array]:
        home = self._scoring.graph.get("messages")
        return [np.load(each, mmap_mode="r") for each in hash_files(home)] if home else []

    def has_cells(self, node: NodeIds, given: Rows) -> bool:
        """Return whether a stored node has the features that its row, sent again, gives."""
        if self._reader.from_structure:
            return True
        stored = np.empty((1, self.width), np.float32)
        self.own.take(node, stored)
        sent = stored.copy()
        sent[0, : len(given)] = given
        if isinstance(self.own, CodeFeatures):
            sent = self.own.as_decoded(sent)
        return np.allclose(sent[0, : len(given)], stored[0, : len(given)], rtol=2e-3, atol=2e-3)

    def each_once(self, graph: OverlaidGraph, messages: Messages, times: Array | None) -> Messages:
        """Leave out the messages that are stored, or sent twice, with the same values and time."""
        if not (len(messages.pairs) and self._reader.extras["edges"]):
            return messages  # the graph itself takes each pair once
        ends = np.ascontiguousarray(graph.rows_in_file(messages.pairs), np.int32)
        hashes = message_hashes(np.hstack([ends.view(np.float32), messages.values]), times)
        distinct, firsts = np.unique(hashes, return_index=True)
        kept = np.sort(firsts[~are_among(distinct, self._message_hashes)])
        return Messages(messages.pairs[kept], messages.values[kept])

    @cached_property
    def _other_embeddings(self) -> EmbeddingTable | None:
        if not (link := self._version.facts["features_from"]):
            return None
        store, budget = self._scoring.store, self._scoring.budget
        return EmbeddingTable(store, source_of_features(store, self._version, link), budget)

    def _structure(self, graph: OverlaidGraph, nodes: NodeIds, names: list[str]) -> Rows:
        most = 2**62 if self._is_small else STRUCTURE_EDGES
        around = graph.around(nodes, structure.HOPS, most, may_sample=True)
        assert around
        is_new = around.nodes >= graph.stored
        hashes = self._hashes[self._input_rows[around.nodes * ~is_new]]
        own = structure.sign_hashes(pl.Series(names, dtype=pl.String))
        hashes[is_new] = own[around.nodes[is_new] - graph.stored]
        hops = [structure.first_rows(hashes, around.degrees)]
        for left in reversed(range(structure.HOPS)):
            hops.append(around.means(hops[-1], around.within(left)))
        return structure.features_from([each[: len(nodes)] for each in hops])

    def _add_messages(self, merged: MergedFeatures, messages: Messages) -> None:
        """Update `merged.rows` in place: the edges' mean columns, and the neighbors' weighted means."""
        graph, nodes, rows, column = merged.graph, merged.changed, merged.rows, self._reader.width
        (senders, receivers), values = messages.pairs.T, messages.values
        places, stored = np.searchsorted(nodes, receivers), nodes[nodes < graph.stored]
        totals = np.zeros((len(nodes), 2), np.float32)
        if "messages" in self._scoring.graph:
            totals[: len(stored)] = self._totals[self._input_rows[stored]]
        else:
            totals[: len(stored)] = np.diff(graph.offsets)[stored, None]
        parts = [(values[:, 1:], np.ones(len(values), np.float32))]
        if self._reader.extras["weight"]:
            parts.append((values[:, :1] * merged.own(senders)[:, :column], np.abs(values[:, 0])))
        for total, (terms, weights) in zip(totals.T, parts, strict=False):
            means = rows[:, column : column + terms.shape[1]]
            column += terms.shape[1]
            means *= total[:, None]
            np.add.at(means, places, terms)
            np.add.at(total, places, weights)
            means /= total.clip(1e-30)[:, None]

    def merged(self, graph: OverlaidGraph, new: NewNodes, messages: Messages) -> MergedFeatures:
        reader, count = self._reader, graph.new
        if not (count or len(messages.pairs)):
            return MergedFeatures(self, graph, NO_NODES, new.rows)
        nodes = np.arange(graph.stored, graph.nodes, dtype=np.int32)
        has_messages = bool(width_of(reader.extras["edges"]))
        if reader.from_structure and self._is_small:
            nodes = np.arange(graph.nodes, dtype=np.int32)
        elif reader.from_structure or has_messages:
            nodes = np.union1d(nodes, messages.pairs[:, 1])
        rows, first = np.zeros((len(nodes), self.width), np.float32), len(nodes) - count
        if first:
            self.own.take(nodes[:first], rows[:first])
        rows[first:, : reader.width] = new.rows
        merged = MergedFeatures(self, graph, nodes, rows)
        if reader.from_structure:
            rows[:, : reader.width] = self._structure(graph, nodes, new.names)
        if has_messages:
            self._add_messages(merged, messages)
        if count and self._other_embeddings:
            rows[first:, reader.total_width :] = self._other_embeddings.rows(pl.Series(new.names))
        if isinstance(self.own, CodeFeatures):
            rows[:] = self.own.as_decoded(rows)
        elif self._dtype == np.float16 and np.abs(rows).max(initial=0) < 65504:
            rows[:] = rows.astype(np.float16)
        return merged
