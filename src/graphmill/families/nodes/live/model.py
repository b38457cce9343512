"""Predicts for stored or new nodes from their neighborhoods. A request's nodes and edges are never stored."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from graphmill.blending.local import LocalBlend
from graphmill.families.nodes.facts import NodeVersion
from graphmill.families.nodes.live.features import MergedFeatures, Messages, StoredFeatures
from graphmill.families.nodes.live.rows import NewEdges, NewNodes, NodeRowReader, normal_names
from graphmill.families.nodes.live.times import StoredTimes
from graphmill.families.nodes.scoring.outputs import Scoring
from graphmill.families.nodes.scoring.prepared_rows import width_of_rows
from graphmill.graph.csr import NEIGHBORS
from graphmill.graph.diffusion import rows_at, spilled
from graphmill.graph.layout import ORDER
from graphmill.graph.neighborhood import Fanout, LocalNetwork, Neighborhood
from graphmill.graph.snapshot import NEVER
from graphmill.ingest.ids.node_ids import all_names, index_of, names_at
from graphmill.ingest.ids.spellings import Spellings
from graphmill.objectives.label_files import CLASSES
from graphmill.objectives.task import blended_task
from graphmill.prediction.family import Live
from graphmill.prediction.id_columns import id_column
from graphmill.prediction.predictions import Predictions
from graphmill.prediction.requests import PredictRequest
from graphmill.runtime.arrays import NO_NODES, NodeIds, Rows, inverse
from graphmill.runtime.errors import FieldError, InputError
from graphmill.runtime.memory import MIB
from graphmill.runtime.progress import keeping_notes, note, note_each
from graphmill.runtime.threads import thread_count
from graphmill.sampling.overlay import OverlaidGraph
from graphmill.store.durable import read_json
from graphmill.store.registry import reference
from graphmill.tables.given_rows import about, as_names
from graphmill.tables.table_file import quoted
from graphmill.tables.writing.result_file import Columns

NODE_BYTES, WORK_BYTES = 56, 96 * MIB
"""An open graph holds this much for each node, and a request works in this much."""
SMALL_NODES, SMALL_EDGES, SMALL_CELLS = 1 << 17, 1 << 22, 1 << 25
"""A graph within these is held in memory if the budget allows, and is never sampled."""
NETWORK_EDGES, COMPONENT_EDGES = 1 << 13, 1 << 18
"""In a larger graph, the network and the blend's components see this many edges around a node at most."""
SAMPLED = "Some answers rest on a part of the graph around their node, and not on all of it."
GROUP, MOST_LANES = 32, 4
MOST_KEPT = 1024 * MIB
"""A service keeps at most this much of a large graph's rows in memory."""


class LiveNodes(Live):
    def __init__(
        self, scoring: Scoring, version: NodeVersion, network: LocalNetwork, exact: bool = False
    ) -> None:
        """Open the graph. A network that needs more than a neighborhood first scores all nodes to disk.

        With `exact`, the network sees as many edges as the memory holds.
        """
        layout, ids, facts = scoring.graph["layout"], scoring.graph["ids"], version.facts
        nodes, width = ids.facts["nodes"], width_of_rows(scoring.graph["features"])
        edges, budget = layout.files[NEIGHBORS]["bytes"] // 4, scoring.budget
        budget.require(NODE_BYTES * nodes + WORK_BYTES, f"keeping {reference(version)} open")
        self._row_bytes = 16 * (width + (facts["settings"].get("hidden") or 256))
        self._is_small = (
            nodes <= SMALL_NODES
            and edges <= SMALL_EDGES
            and nodes * width <= SMALL_CELLS
            and (self._row_bytes + 8 * width) * nodes + 32 * edges + WORK_BYTES <= budget.working
        )
        spare = budget.working - NODE_BYTES * nodes if exact else WORK_BYTES
        self._most_edges = max(64, spare // self._row_bytes)
        self._most_edges = self._most_edges if exact else min(self._most_edges, NETWORK_EDGES)
        self._ids = ids
        self._version, self._network, self._objective = version, network, scoring.objective
        self._classes, self._integers = read_json(version / CLASSES), ids.facts["kind"] != "text"
        self._blend = None
        if blend := facts["blend"]:
            (mix, known), task = scoring.mix(blend), blended_task(self._objective)
            self._blend = LocalBlend(task, mix, blend["hops"], version.path, known, nodes)
        self._index, order = index_of(ids), np.load(layout / ORDER)
        self._spellings = Spellings(lambda: all_names(ids.path, ids.facts), "the graph")
        self._positions, self._times = inverse(order), StoredTimes(scoring.graph.get("times"))
        self._reader = NodeRowReader(scoring.store, version)
        self._few_edges = edges <= SMALL_EDGES
        self._graph = OverlaidGraph.open(layout.path, order, self._few_edges)
        self._features = StoredFeatures(scoring, version, self._reader, order, self._is_small)
        self._stored_logits = None
        if not (self._is_small if network.reads_all else network.is_local):
            with scoring.store.scratch() as scratch:  # the file stays open after its folder goes
                tiles = scoring.network_logits(np.arange(nodes, dtype=np.int32))
                self._stored_logits = spilled(tiles, nodes, self._objective.outputs, scratch)
        free = budget.working - NODE_BYTES * nodes - WORK_BYTES
        affordable = 1 + free // (WORK_BYTES + 4 * nodes)
        is_parallel = network.is_parallel and not self._is_small
        self.lanes = min(thread_count(), MOST_LANES, affordable) if is_parallel else 1
        """This many threads may ask at once."""
        self._spare = free - (self.lanes - 1) * (WORK_BYTES + 4 * nodes)

    @staticmethod
    def fits(scoring: Scoring) -> bool:
        return NODE_BYTES * scoring.nodes + WORK_BYTES <= scoring.budget.working

    @staticmethod
    def of(scoring: Scoring, version: NodeVersion) -> "LiveNodes":
        if not (network := scoring.engine.local(scoring)):
            raise InputError(f"The engine of {reference(version)} cannot score live. Use predict.")
        return LiveNodes(scoring, version, network)

    def _rows(self, names: list[str], new: NewNodes) -> NodeIds:
        """Return each name's input row, or -1. Other spellings are tried, except for the new nodes' ids."""
        rows, own = self._index.rows_of_few(names), set(new.names)
        if lost := [at for at in np.flatnonzero(rows < 0).tolist() if names[at] not in own]:
            with about("ids"):
                given = pl.Series([names[at] for at in lost])
                rows[lost], notes = self._spellings.complete(given, rows[lost], "The request")
            note_each(notes)
        return rows

    def _without_repeats(self, new: NewNodes) -> NewNodes:
        """Leave out the nodes that are stored, or sent twice. If their cells differ, they are refused."""
        firsts, kept = dict[str, int](), list[int]()
        rows = self._index.rows_of_few(new.names) if new.names else NO_NODES
        for at, (name, row) in enumerate(zip(new.names, rows.tolist(), strict=True)):
            if row >= 0:
                if not self._features.has_cells(self._positions[row : row + 1], new.rows[at]):
                    text = f"the id {quoted(name)} is in the graph already, with other cells."
                    raise FieldError("nodes", f"nodes[{at}]: {text}")
            elif (first := firsts.setdefault(name, at)) == at:
                kept.append(at)
            elif (new.rows[first] != new.rows[at]).any() or new.times[first] != new.times[at]:
                text = f"the id {quoted(name)} is repeated, with other cells."
                raise FieldError("nodes", f"nodes[{at}]: {text}")
        return NewNodes([new.names[at] for at in kept], new.rows[kept], new.times[kept])

    def _numbers(self, new: NewNodes, edges: NewEdges, wanted: list[str]) -> list[NodeIds]:
        """Return the numbers of the edges' ends, and of the ids. An end that is no node may get -1."""
        names = [*edges.names, *wanted]
        rows = self._rows(names, new)
        numbers = np.where(rows < 0, -1, self._positions[rows])
        new_numbers = {name: self._graph.stored + at for at, name in enumerate(new.names)}
        for at in np.flatnonzero(numbers < 0).tolist():
            lost = f"{quoted(names[at])} is not a node of the graph"
            if names[at] in new_numbers:
                numbers[at] = new_numbers[names[at]]
            elif at >= len(edges.names):
                place = at - len(edges.names)
                raise FieldError("ids", f"ids[{place}]: {lost}, and is not among the new nodes.")
            elif self._reader.options.unknown_nodes != "drop":
                side, row = divmod(at, len(edges.values))
                text = f"edges[{row}].{edges.columns[side]}: {lost}. Give it among the new nodes."
                raise FieldError("edges", text)
        return np.split(numbers, [len(edges.names)])

    def _messages(self, new: NewNodes, edges: NewEdges, ends: NodeIds) -> Messages:
        pairs, graph, reader = ends.reshape(2, -1).T, self._graph, self._reader
        kept = np.flatnonzero(pairs.min(axis=1, initial=0) >= 0)
        if lost := len(pairs) - len(kept):
            note(f"{lost:,} edges to unknown nodes were dropped, as they were in training.")
        pairs = pairs[kept]
        if not self._version.facts["read"]["directed"]:
            pairs, kept = np.concatenate([pairs, pairs[:, ::-1]]), np.concatenate([kept, kept])
        edge_times = None if edges.times is None else edges.times[kept]
        if reader.time_column and len(pairs):
            nodes, places = np.unique(pairs, return_inverse=True)
            stored = graph.input_rows[nodes[nodes < graph.stored]]
            added = new.times[nodes[len(stored) :] - graph.stored]
            undated_are_seen = not reader.time or reader.time["undated_are_seen"]
            local = places.reshape(-1, 2).astype(np.int32)
            visible = self._times.visible(local, edge_times, stored, added, undated_are_seen)
            pairs, kept, edge_times = (
                pairs[visible],
                kept[visible],
                None if edge_times is None else edge_times[visible],
            )
        return self._features.each_once(graph, Messages(pairs, edges.values[kept]), edge_times)

    def _neighborhoods(
        self,
        graph: OverlaidGraph,
        targets: NodeIds,
        hops: int,
        most: int | None,
        fanout: Fanout | None,
    ) -> Iterator[Neighborhood]:
        """Cover the targets in order. Only a node that is too much by itself is sampled, so that no
        answer depends on what else was asked."""
        step = GROUP if most else len(targets)
        waiting = [targets[at : at + step] for at in reversed(range(0, len(targets), step))]
        while waiting:
            some = waiting.pop()
            around = graph.around(some, hops, most or 2**62, False, fanout)
            if not around and len(some) > 1:
                waiting += some[len(some) // 2 :], some[: len(some) // 2]
                continue
            if not around:
                note(SAMPLED)
            around = around or graph.around(some, hops, most or 0, True, fanout)
            assert around
            yield around

    def _network_logits(self, features: MergedFeatures, targets: NodeIds) -> Rows:
        """If the network reads beyond a node's neighborhood, start from the logits of a whole pass.

        A stored node then moves from those only by what the request changes in its neighborhood.
        """
        if self._stored_logits is None:
            return self._local_logits(features, targets)
        graph = features.graph
        if not (graph.new or len(graph.receivers) or len(features.changed)):
            return rows_at(self._stored_logits, targets)
        logits, stored = self._local_logits(features, targets), targets < graph.stored
        if stored.any():
            before = self._local_logits(self._unchanged, targets[stored])
            logits[stored] += rows_at(self._stored_logits, targets[stored]) - before
        return logits

    @property
    def _unchanged(self) -> MergedFeatures:
        return MergedFeatures(self._features, self._graph, NO_NODES, self._reader.nodes(None).rows)

    def _local_logits(self, features: MergedFeatures, targets: NodeIds) -> Rows:
        network, graph = self._network, features.graph
        rows_of = features.with_means if features.has_means else features.own
        hops, most = network.hops - features.has_means, None if self._is_small else self._most_edges
        if network.reads_all and self._is_small:
            neighborhoods = iter([graph.whole(targets)])
        elif network.reads_all or not network.is_local:
            note(SAMPLED)
            alone = (targets[at : at + 1] for at in range(len(targets)))
            neighborhoods = (
                x for one in alone for x in self._neighborhoods(graph, one, hops, most, None)
            )
        else:
            neighborhoods = self._neighborhoods(graph, targets, hops, most, network.fanout)
        return np.concatenate([network.run(each, rows_of(each.nodes)) for each in neighborhoods])

    def _logits(self, features: MergedFeatures, targets: NodeIds) -> Rows:
        network = partial(self._network_logits, features)
        if not (blend := self._blend):
            return network(targets)
        most = None if self._few_edges or not blend.reach else COMPONENT_EDGES
        found = self._neighborhoods(features.graph, targets, blend.reach, most, None)
        nodes = features.graph.nodes
        return np.concatenate([blend.logits(x, network, features.own, nodes) for x in found])

    def logits(self, wanted: list[str], new: NewNodes, edges: NewEdges) -> Rows:
        new = self._without_repeats(new)
        ends, numbers = self._numbers(new, edges, wanted)
        messages = self._messages(new, edges, ends)
        graph = self._graph.with_added(len(new.names), messages.pairs)
        targets, places = np.unique(numbers, return_inverse=True)
        return self._logits(self._features.merged(graph, new, messages), targets)[places]

    def exact_logits(self, wanted: list[str]) -> Rows | None:
        """Return the logits of some stored nodes, unless any has to be sampled."""
        with keeping_notes() as notes:
            logits = self.logits(wanted, self._reader.nodes(None), self._reader.edges(None))
        return None if notes else logits

    def warm_up(self) -> None:
        self._features.keep_around_hubs(min(self._spare, MOST_KEPT))
        first, none = next(all_names(self._ids.path, self._ids.facts))[0], self._reader.edges(None)
        new = NewNodes(["\0"], np.zeros((1, self._reader.width), np.float32), np.full(1, NEVER))
        values = np.ones((1, none.values.shape[1]), np.float32)
        logits = self.logits(["\0", first], new, NewEdges([], [first, "\0"], None, values))
        Predictions(self._objective, self._classes, 2, False).of_few(logits)
        many = np.arange(min(self._graph.stored, 4 * GROUP), dtype=np.int32)
        if self._network.is_local:  # many rows take other kernels
            self._network_logits(self._unchanged, many)

    def _as_stored(self, wanted: list[str], new: NewNodes) -> list[str]:
        """Return the ids as the graph spells them."""
        exact = self._index.rows_of_few(wanted)
        if (exact >= 0).all():
            return wanted
        with keeping_notes():
            rows = self._rows(wanted, new)
        places = np.flatnonzero(rows != exact)
        names = names_at(self._ids, rows[places]).to_list() if len(places) else []
        spelled = dict(zip(places.tolist(), names, strict=True))
        return [spelled.get(at, name) for at, name in enumerate(wanted)]

    def predict(self, request: PredictRequest) -> Columns:
        ids, edges, probabilities = request.ids, request.edges, request.probabilities
        new = self._reader.nodes(request.nodes)
        if not (wanted := new.names if ids is None else normal_names(as_names("ids", ids))):
            raise FieldError("ids", "ids is empty. Give some ids, or some new nodes.")
        with keeping_notes() as notes:
            logits = self.logits(wanted, new, self._reader.edges(edges))
        if not np.isfinite(logits).all():
            raise FieldError("nodes", "nodes: some of the numbers are too large to be scored.")
        note_each(dict.fromkeys(notes))
        results = Predictions(
            self._objective, self._classes, len(wanted), probabilities, request.interval
        )
        column = id_column(self._as_stored(wanted, new), self._integers)
        return {"id": column} | results.of_few(logits)
