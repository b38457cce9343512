"""Reading a source into its artifacts. None is committed until all of the input has passed."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any

import numpy as np

from graphmill.graph.csr_build import build_graph
from graphmill.graph.facts import EdgeFacts, FeatureFacts
from graphmill.ingest.columns.encoders import width_of
from graphmill.ingest.columns.structure_features import ENCODER as STRUCTURE
from graphmill.ingest.columns.structure_features import structure_rows
from graphmill.ingest.dataset import VERSION, Shape
from graphmill.ingest.facts import DatasetFacts, EdgeFindings, ExtraFacts, IdFacts, SegmentFacts
from graphmill.ingest.ids.node_ids import all_names
from graphmill.ingest.nodes.arrays import ArrayReader
from graphmill.ingest.nodes.ogb import OgbReader
from graphmill.ingest.nodes.reader import Description, FeatureWriter, Reader
from graphmill.ingest.nodes.tables import TableReader
from graphmill.ingest.source import NodeSource, ReadOptions
from graphmill.ingest.sources.file_kinds import kind_of
from graphmill.ingest.sources.row_counts import notes_on
from graphmill.ingest.splits.times import as_seen_in_time
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.store.artifacts import Artifact, SomeFacts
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
        texts, messages = (self._stack.enter_context(self._store.draft()) for _ in range(2))
        extras, pieces = reader.read_extras(texts, messages)
        if extras["texts"]:
            facts: SegmentFacts = {"rows": reader.nodes, "pieces": pieces}
            self.drafts["texts"], self.facts["texts"] = texts, facts
        if extras["edges"]:
            self.drafts["messages"], self.facts["messages"] = messages, None
        return extras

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
        draft = self.drafts["edges"]
        chunks = (pairs for pairs, _ in reader.read_edges(last=times is None))
        counts = kept = build_graph(
            chunks, reader.nodes, directed, draft.path, self.scratch, memory
        )
        if times is not None:  # the whole graph was built only to be counted
            seen = as_seen_in_time(reader.read_edges(last=True), times, directed)
            kept = build_graph(seen, reader.nodes, True, draft.path, self.scratch, memory)
        facts: EdgeFacts = {
            "nodes": reader.nodes,
            "entries": kept.entries,
            "directed": directed or times is not None,
        }
        self.facts["edges"], self._entries = facts, kept.entries
        found = reader.describe_edges(counts.distinct, counts.rows - counts.distinct)
        if times is not None and (hidden := counts.entries - kept.entries):
            found.notes.append(
                f"By --time-column, {hidden:,} of {counts.entries:,} links from a node to a neighbor "
                "lead to one that is no earlier, and carry no message."
                + " A node without a time hears no node that has one, as it does in `train relational`."
                * bool(np.isinf(times).any())
            )
        return {
            "rows": counts.rows,
            "distinct": counts.distinct,
            "self_loops": counts.self_loops,
            "entries": counts.entries,
            "found": asdict(found),
        }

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
    reader, edge_file = open_reader(source), files.get("edges") or files.get("edge_index")
    label_parts = ["split", "labels", "test"] * source.labelled
    with ExitStack() as stack:
        build = _Build(
            store, stack, ["ids", "features", *["edges"] * bool(edge_file), *label_parts]
        )
        drafts = build.drafts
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
        }
        return facts | {"edges": edges} if edges else facts
