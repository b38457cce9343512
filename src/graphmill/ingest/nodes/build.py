"""Reads a graph's files into drafts, and adds them to the store only once all input has passed.

The parts are the ids, features, edges, split and labels, and any texts, messages, times and kept cells.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from graphmill.graph.csr_build import EdgeCounts, build_graph
from graphmill.graph.csr_growth import add_edges
from graphmill.graph.facts import TIMES, EdgeFacts, FeatureFacts
from graphmill.ingest.columns.encoders import width_of
from graphmill.ingest.columns.structure_features import ENCODER as STRUCTURE
from graphmill.ingest.columns.structure_features import structure_rows
from graphmill.ingest.dataset import VERSION, Shape
from graphmill.ingest.facts import DatasetFacts, EdgeFindings, ExtraFacts, IdFacts
from graphmill.ingest.ids.node_ids import RenumberedError, all_names
from graphmill.ingest.nodes.arrays import ArrayReader
from graphmill.ingest.nodes.grown_tables import GrownTableReader
from graphmill.ingest.nodes.ogb import OgbReader
from graphmill.ingest.nodes.reader import Description, FeatureWriter, Reader
from graphmill.ingest.nodes.tables import TableReader
from graphmill.ingest.nodes.time_choice import OtherTimeError
from graphmill.ingest.source import NO_TIME, NodeSource, ReadOptions
from graphmill.objectives.facts import LabelFacts
from graphmill.objectives.label_files import Labels, joined, load_labels
from graphmill.runtime.arrays import NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.store.artifacts import Artifact, Draft, SomeFacts
from graphmill.store.inputs import InputFile
from graphmill.store.keys import key_of
from graphmill.store.store import Store
from graphmill.store.version_facts import DataCounts
from graphmill.tables.file_kinds import kind_of
from graphmill.tables.row_counts import notes_on

_EDGE_OPTIONS = (
    *("directed", "unknown_nodes", "source_column", "target_column"),
    *("header", "encoding", "separator", "time_column", "edge_columns"),
)


def open_reader(source: NodeSource) -> Reader:
    return {"tables": TableReader, "arrays": ArrayReader, "ogb": OgbReader}[source.form](source)  # type: ignore[no-any-return]


def shape_of(reader: Reader) -> Shape:
    return Shape(reader.nodes, width_of(reader.encoders), reader.buffer_bytes)


class _Build:
    """Fills a draft for each part of a dataset, unless an earlier one had the same inputs (its recipe)."""

    def __init__(self, store: Store, stack: ExitStack, names: list[str]) -> None:
        self._store, self.scratch = store, stack.enter_context(store.scratch())
        self.drafts = {name: stack.enter_context(store.draft()) for name in names}
        self.parts: dict[str, Artifact[Any]] = {}
        self.facts: dict[str, SomeFacts] = {}
        self._entries, self._stack = 0, stack
        self.recipes: list[str] = []

    def draft(self) -> Draft:
        return self._stack.enter_context(self._store.draft())

    def reuse(self, part: str, *recipe: object) -> DatasetFacts | None:
        """Take `part` from an earlier dataset, such as the edges from before a relabelling."""
        self.recipes.append(key := key_of(VERSION, part, recipe))
        records: Iterator[DatasetFacts] = (each.facts for each in self._store.all_of("ingest"))
        earlier = next((each for each in records if key in each["recipes"]), None)
        if earlier:
            self.parts[part] = self._store.require(earlier["parts"][part])
            del self.drafts[part]
        return earlier

    def extras(self, reader: Reader, memory: int) -> ExtraFacts:
        """Add the parts `texts` and `messages`, for a dataset that has those."""
        if not isinstance(reader, TableReader):
            return {"texts": {}, "edges": [], "weight": None}
        texts, messages = self.draft(), self.draft()
        extras, facts = reader.read_extras(texts, messages, memory)
        if extras["texts"]:
            self.drafts["texts"], self.facts["texts"] = texts, facts
        if extras["edges"]:
            self.drafts["messages"], self.facts["messages"] = messages, None
        return extras

    def _graph(
        self, reader: Reader, part: str, pairs: Iterable[NodeIds], directed: bool, memory: int
    ) -> EdgeCounts:
        """Write a graph as a part, from all its pairs or from those that the earlier dataset lacks."""
        rest = pairs, reader.nodes, directed, self.drafts[part].path, self.scratch, memory
        if isinstance(reader, GrownTableReader) and reader.adds_edges:
            old = reader.earlier["edges"]
            before = EdgeCounts(old["rows"], old["distinct"], old["self_loops"], old["entries"])
            counts = add_edges(reader.parts[part].path, before, *rest)
        else:
            counts = build_graph(*rest)
        facts: EdgeFacts = {"nodes": reader.nodes, "entries": counts.entries, "directed": directed}
        self.facts[part] = facts
        return counts

    def count_edges(self, reader: Reader, directed: bool, memory: int) -> None:
        """Write a timed graph's part `all-edges`, which includes hidden edges, only to count them."""
        self.drafts["all-edges"] = self.draft()
        chunks = (pairs for pairs, _ in reader.read_edges(last=False))
        self._all_edges = self._graph(reader, "all-edges", chunks, directed, memory)
        if isinstance(reader, GrownTableReader):
            reader.check_edge_times()

    def learned(self, facts: LabelFacts) -> tuple[NodeIds, Labels, str]:
        """Return the nodes that train or validate, their labels, and the task."""
        splits, home = ("train", "valid"), self.drafts["labels"]
        nodes = [np.load(self.drafts["split"] / f"{each}_nodes.npy") for each in splits]
        labels = joined(*(load_labels(home, each, facts["classes"]) for each in splits))  # type: ignore[arg-type]
        return np.concatenate(nodes), labels, facts["task"]

    def edges(
        self, reader: Reader, file: InputFile, options: ReadOptions, memory: int
    ) -> EdgeFindings:
        """Write the part `edges`, unless an earlier dataset has it, and return what was found."""
        times, directed = reader.times, options.directed
        recipe = (
            self.drafts["ids"].content_key(self.facts["ids"]),
            kind_of(file.path),
            [getattr(options, name) for name in _EDGE_OPTIONS],
        )
        is_watched = isinstance(reader, TableReader) and reader.watches_edges
        if not is_watched and (earlier := self.reuse("edges", file.checksum, *recipe)):
            self._entries = earlier["edges"]["entries"]
            return earlier["edges"]
        if times is None:
            chunks = (pairs for pairs, _ in reader.read_edges(last=True))
            counts = kept = self._graph(reader, "edges", chunks, directed, memory)
        else:
            seen = times.as_seen(reader.read_edges(last=True), directed)
            counts, kept = self._all_edges, self._graph(reader, "edges", seen, True, memory)
        self._entries = kept.entries
        found = reader.describe_edges(counts.distinct, counts.rows - counts.distinct)
        if times is not None and (hidden := counts.entries - kept.entries):
            found.notes.append(
                f"{hidden:,} of {counts.entries:,} links from a node to a neighbor carry no message, "
                "since the neighbor or the edge was not known at the node's time."
            )
        findings: EdgeFindings = {
            "rows": counts.rows,
            "distinct": counts.distinct,
            "self_loops": counts.self_loops,
            "entries": counts.entries,
            "found": asdict(found),
        }
        if isinstance(reader, TableReader):
            findings["table"] = reader.edge_facts()
        return findings

    def structure(self, source: NodeSource, ids: IdFacts, memory: int) -> FeatureFacts:
        """Write features for nodes that have none, derived from the graph."""
        edges = self.parts.get("edges") or self.drafts.get("edges")
        if source.may_be_bare:
            with FeatureWriter(self.drafts["features"], ids["nodes"], 1) as writer:
                writer.append(np.zeros((ids["nodes"], 1), np.float32))
            return writer.facts
        if not (edges and (self._entries or "texts" in self.drafts)):
            origin = next(iter(source.files.values()))
            raise InputError(
                f"{origin} has no features, and there are no edges to derive them from. Add either."
            )
        names = all_names(self.drafts["ids"].path, ids)
        with FeatureWriter(self.drafts["features"], ids["nodes"], width_of([STRUCTURE])) as writer:
            for rows in structure_rows(edges.path, names, self.scratch, memory):
                writer.append(rows)
        return writer.facts

    def commit(self) -> dict[str, str]:
        for name, draft in self.drafts.items():
            self.parts[name] = self._store.add(name, draft, self.facts[name])
        return {name: part.path.name for name, part in self.parts.items()}


def build_dataset(
    store: Store, source: NodeSource, files: dict[str, InputFile], budget: Budget
) -> DatasetFacts:
    """Add a dataset's parts to the store. With a model's encoders, parse only the changes if possible."""
    may_grow = source.form == "tables" and source.encoders and source.labelled and "x" not in files
    for earlier in store.earlier("ingest") if may_grow else ():
        if "cells" in earlier.facts["parts"]:
            with suppress(RenumberedError):
                reader = GrownTableReader(source, store, earlier)
                return _build(store, source, files, budget, reader)
    try:
        return _build(store, source, files, budget, open_reader(source))
    except OtherTimeError as error:
        time = error.column or NO_TIME
    return _build(store, source, files, budget, TableReader(source, time))


def _build(
    store: Store, source: NodeSource, files: dict[str, InputFile], budget: Budget, reader: Reader
) -> DatasetFacts:
    edge_file = files.get("edges") or files.get("edge_index")
    label_parts = ["split", "labels", "test"] if source.labelled else []
    edge_parts = ["edges"] if edge_file else []
    table = reader if isinstance(reader, TableReader) else None
    with ExitStack() as stack:
        build = _Build(store, stack, ["ids", "features", *edge_parts, *label_parts])
        drafts = build.drafts
        if table:
            cells = build.draft()
            table.track(files, cells)
        labels = reader.label_writer() if source.labelled else None
        earlier = None
        if "x" in files and source.form == "arrays":
            recipe = files["x"].checksum, source.options.scale, source.encoders
            earlier = build.reuse("features", *recipe)
        feature_draft = drafts.get("features")
        ids, features = reader.read_nodes(drafts["ids"], feature_draft, labels, build.scratch)
        if features and features.get("in_place"):
            features["xxh3"] = files["x"].checksum
        build.facts |= {"ids": ids, "features": features}
        shape, edges, notes = shape_of(reader), None, list[str]()
        summary: DataCounts = {"nodes": shape.nodes, "features": shape.width}
        if labels:
            label_drafts = [drafts[name] for name in label_parts]
            split, targets, test, classes = labels.finish(reader.splitter, *label_drafts)
            build.facts |= {"split": split, "labels": targets, "test": test}
            summary |= {"classes": classes, "train": split["train"]}
            summary |= {"valid": split["valid"] + split["promotion"], "test": test["test"]}
            notes += labels.notes + labels.notes_on_nodes() + reader.splitter.notes
            if targets["task"] != (source.options.task or "classification"):
                notes.append(f"The labels are read as for --task {targets['task']}.")
            del labels
        budget.require(shape.least_bytes, shape.describe())
        if edge_file and reader.times:
            build.count_edges(reader, source.options.directed, shape.block_bytes(budget))
        extras = build.extras(reader, shape.block_bytes(budget))
        if edge_file:
            edges = build.edges(reader, edge_file, source.options, shape.block_bytes(budget))
            summary["edges"] = edges["distinct"]
        if table:
            learned = build.learned(targets) if source.labelled else None
            if rewritten := table.leave_out_late(drafts["features"], learned):
                build.facts["features"] = rewritten
            shape = shape_of(reader)
            summary["features"] = shape.width
        description = reader.describe_nodes() + Description(notes=notes)
        description += Description(**edges["found"]) if edges else Description()
        if reader.encoders == [STRUCTURE]:
            build.facts["features"] = build.structure(source, ids, shape.block_bytes(budget))
            derived = "The nodes have no features, so some are derived from the graph's structure."
            description.notes += [] if extras["texts"] or source.may_be_bare else [derived]
        time = table.time_facts() if table else None
        if time and reader.times:
            drafts["times"], build.facts["times"] = build.draft(), time[1]
            np.save(drafts["times"] / TIMES, reader.times.times)
        if table and (source.labelled or source.may_be_bare):
            drafts["cells"], build.facts["cells"] = cells, table.finish_cells()
        for file in files.values():
            file.check_unchanged()
        description.notes += notes_on(description.rows)
        facts: DatasetFacts = {
            "encoders": earlier["encoders"] if earlier else reader.encoders,
            "extras": extras,
            "timed": bool(time),
            "summary": summary,
            "shape": asdict(shape),
            "columns": description.columns,
            "notes": description.notes,
            "rows": description.rows,
            "empty": description.empty,
            "parts": build.commit(),
            "recipes": build.recipes,
            "files": {role: file.checksum for role, file in files.items()},
            "kept": table.kept_rows() if table else {},
        }
        if table:
            facts = table.findings(facts)
        return facts | {"edges": edges} if edges else facts
