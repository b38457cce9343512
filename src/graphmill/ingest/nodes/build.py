"""Reading a source into its artifacts. None is committed until all of the input has passed."""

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
from graphmill.ingest.source import NodeSource, ReadOptions
from graphmill.ingest.sources.file_kinds import kind_of
from graphmill.ingest.sources.row_counts import notes_on
from graphmill.ingest.splits.times import as_seen_in_time
from graphmill.runtime.arrays import NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.store.artifacts import Artifact, Draft, SomeFacts
from graphmill.store.inputs import InputFile
from graphmill.store.keys import key_of
from graphmill.store.store import Store
from graphmill.store.version_facts import DataCounts

_EDGE_OPTIONS = (
    "directed",
    "unknown_nodes",
    "source_column",
    "target_column",
    "header",
    "encoding",
    "edge_columns",
)


def open_reader(source: NodeSource) -> Reader:
    return {"tables": TableReader, "arrays": ArrayReader, "ogb": OgbReader}[source.form](source)  # type: ignore[no-any-return]


def shape_of(reader: Reader) -> Shape:
    return Shape(reader.nodes, width_of(reader.encoders), reader.buffer_bytes)


class _Build:
    """The parts of one dataset: drafts, or artifacts that an earlier dataset made by the same recipe."""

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

    def extras(self, reader: Reader) -> ExtraFacts:
        """Add the parts `texts` and `messages`, for a dataset that has those."""
        if not isinstance(reader, TableReader):
            return {"texts": {}, "edges": [], "weight": None}
        texts, messages = self.draft(), self.draft()
        extras, facts = reader.read_extras(texts, messages)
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
            before = (
                reader.earlier["edges"][name]
                for name in ("rows", "distinct", "self_loops", "entries")
            )
            counts = add_edges(reader.parts[part].path, EdgeCounts(*before), *rest)
        else:
            counts = build_graph(*rest)
        facts: EdgeFacts = {"nodes": reader.nodes, "entries": counts.entries, "directed": directed}
        self.facts[part] = facts
        return counts

    def edges(
        self, reader: Reader, file: InputFile, options: ReadOptions, memory: int
    ) -> EdgeFindings:
        times, directed = reader.splitter.times, options.directed
        recipe = (
            self.drafts["ids"].content_key(self.facts["ids"]),
            kind_of(file.path),
            [getattr(options, name) for name in _EDGE_OPTIONS],
        )
        if times is None and (earlier := self.reuse("edges", file.checksum, *recipe)):
            self._entries = earlier["edges"]["entries"]
            return earlier["edges"]
        chunks = (pairs for pairs, _ in reader.read_edges(last=times is None))
        if times is None:
            counts = kept = self._graph(reader, "edges", chunks, directed, memory)
        else:  # the whole graph is built only to be counted, now and as it grows
            self.drafts["all-edges"] = self.draft()
            counts = self._graph(reader, "all-edges", chunks, directed, memory)
            seen = as_seen_in_time(reader.read_edges(last=True), times, directed)
            kept = self._graph(reader, "edges", seen, True, memory)
        self._entries = kept.entries
        found = reader.describe_edges(counts.distinct, counts.rows - counts.distinct)
        if times is not None and (hidden := counts.entries - kept.entries):
            found.notes.append(
                f"By --time-column, {hidden:,} of {counts.entries:,} links from a node to a neighbor "
                "lead to one that is no earlier, and carry no message."
                + " A node without a time hears no node that has one, as it does in `train relational`."
                * bool(np.isinf(times).any())
            )
        findings: EdgeFindings = {
            "rows": counts.rows,
            "distinct": counts.distinct,
            "self_loops": counts.self_loops,
            "entries": counts.entries,
            "found": asdict(found),
        }
        return (
            findings | {"table": reader.edge_facts()}
            if isinstance(reader, TableReader)
            else findings
        )

    def structure(self, source: NodeSource, ids: IdFacts, memory: int) -> FeatureFacts:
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
    """Read the source. With a model's encoders, go on from the job's last run where that is possible."""
    may_grow = source.form == "tables" and source.encoders and source.labelled and "x" not in files
    for earlier in store.earlier("ingest") if may_grow else ():
        if "cells" in earlier.facts["parts"]:
            with suppress(RenumberedError):
                return _build(
                    store, source, files, budget, GrownTableReader(source, store, earlier)
                )
    return _build(store, source, files, budget, open_reader(source))


def _build(
    store: Store, source: NodeSource, files: dict[str, InputFile], budget: Budget, reader: Reader
) -> DatasetFacts:
    edge_file = files.get("edges") or files.get("edge_index")
    label_parts = ["split", "labels", "test"] * source.labelled
    with ExitStack() as stack:
        build = _Build(
            store, stack, ["ids", "features", *["edges"] * bool(edge_file), *label_parts]
        )
        drafts = build.drafts
        if isinstance(reader, TableReader):
            reader.track(files, cells := build.draft())
        labels = reader.label_writer() if source.labelled else None
        earlier = None
        if "x" in files and source.form == "arrays":
            earlier = build.reuse(
                "features", files["x"].checksum, source.options.scale, source.encoders
            )
        ids, features = reader.read_nodes(
            drafts["ids"], drafts.get("features"), labels, build.scratch
        )
        if features and features.get("in_place"):
            features["xxh3"] = files["x"].checksum
        build.facts |= {"ids": ids, "features": features}
        extras = build.extras(reader)
        if reader.splitter.times is not None:
            drafts["times"], build.facts["times"] = build.draft(), None
            np.save(drafts["times"] / TIMES, reader.splitter.times)
        told, shape, edges = reader.describe_nodes(), shape_of(reader), None
        summary: DataCounts = {"nodes": shape.nodes, "features": shape.width}
        if labels:
            split, targets, test, classes = labels.finish(
                reader.splitter, *(drafts[name] for name in label_parts)
            )
            build.facts |= {"split": split, "labels": targets, "test": test}
            summary |= {"classes": classes, "train": split["train"]}
            summary |= {"valid": split["valid"] + split["judging"], "test": test["test"]}
            told.notes += labels.notes + labels.notes_on_nodes() + reader.splitter.notes
            if targets["task"] != (source.options.task or "classification"):
                told.notes.append(f"The labels are read as for --task {targets['task']}.")
            del labels
        budget.require(shape.least_bytes, shape.describe())
        if edge_file:
            edges = build.edges(reader, edge_file, source.options, shape.block_bytes(budget))
            summary["edges"] = edges["distinct"]
            told += Description(**edges["found"])
        if reader.encoders == [STRUCTURE]:
            build.facts["features"] = build.structure(source, ids, shape.block_bytes(budget))
            derived = "The nodes have no features, so some are derived from the graph's structure."
            told.notes += [derived] * (not (extras["texts"] or source.may_be_bare))
        if isinstance(reader, TableReader) and source.labelled and "x" not in files:
            drafts["cells"], build.facts["cells"] = cells, reader.finish_cells()
        for file in files.values():
            file.check_unchanged()
        told.notes += notes_on(told.rows)
        facts: DatasetFacts = {
            "encoders": earlier["encoders"] if earlier else reader.encoders,
            "extras": extras,
            "timed": reader.splitter.times is not None,
            "summary": summary,
            "shape": asdict(shape),
            "columns": told.columns,
            "notes": told.notes,
            "rows": told.rows,
            "empty": told.empty,
            "parts": build.commit(),
            "recipes": build.recipes,
            "files": {role: file.checksum for role, file in files.items()},
            "kept": reader.kept_rows() if isinstance(reader, TableReader) else {},
        }
        return facts | {"edges": edges} if edges else facts
