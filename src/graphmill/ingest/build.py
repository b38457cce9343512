"""Reading a source into its artifacts. None is committed until all of the input has passed."""

from contextlib import ExitStack
from dataclasses import asdict

from graphmill.graph.csr_build import build_graph
from graphmill.ingest.arrays import ArrayReader
from graphmill.ingest.dataset import VERSION, Shape
from graphmill.ingest.reader import Reader
from graphmill.ingest.source import NodeSource, ReadOptions
from graphmill.ingest.tables import TableReader
from graphmill.runtime.memory import Budget
from graphmill.store.artifacts import Artifact, Draft, Facts
from graphmill.store.inputs import InputFile
from graphmill.store.keys import key_of
from graphmill.store.store import Store


def open_reader(source: NodeSource) -> Reader:
    return TableReader(source) if source.is_table else ArrayReader(source)


def shape_of(reader: Reader) -> Shape:
    return Shape(reader.nodes, reader.width, reader.buffer_bytes)


class _Build:
    """The parts of one dataset: drafts, or artifacts that an earlier dataset made by the same recipe."""

    def __init__(self, store: Store, stack: ExitStack, names: list[str]) -> None:
        self._store, self._stack = store, stack
        self.drafts = {name: stack.enter_context(store.draft()) for name in names}
        self.parts: dict[str, Artifact] = {}
        self.recipes: list[str] = []

    def reuse(self, part: str, *recipe: object) -> Artifact | None:
        """Take `part` from an earlier dataset, such as the edges from before a relabelling."""
        self.recipes.append(key := key_of(VERSION, part, recipe))
        earlier = next(
            (each for each in self._store.all_of("ingest") if key in each["recipes"]), None
        )
        if earlier:
            self.parts[part] = self._store.require(earlier["parts"][part])
            del self.drafts[part]
        return earlier

    def edges(self, reader: Reader, file: InputFile, options: ReadOptions, memory: int) -> Facts:
        recipe = self.drafts["ids"].content_key(), options.directed, options.unknown_nodes
        if earlier := self.reuse("edges", file.checksum, *recipe):
            return dict(earlier["edges"])
        draft, noted = self.drafts["edges"], len(reader.notes)
        scratch = self._stack.enter_context(self._store.scratch())
        counts = build_graph(
            reader.read_edges(), reader.nodes, options.directed, draft.path, scratch, memory
        )
        draft.facts |= {"nodes": reader.nodes, "entries": counts.entries}
        return asdict(counts) | {"notes": reader.notes[noted:]}

    def commit(self) -> dict[str, str]:
        self.parts |= {name: self._store.add(name, draft) for name, draft in self.drafts.items()}
        return {name: part.path.name for name, part in self.parts.items()}


def build_dataset(
    store: Store, source: NodeSource, files: dict[str, InputFile], budget: Budget, record: Draft
) -> None:
    reader, edge_file = open_reader(source), files.get("edges") or files.get("edge_index")
    label_parts = ["split", "labels", "test"] * source.labelled
    with ExitStack() as stack:
        build = _Build(
            store, stack, ["ids", "features", *["edges"] * bool(edge_file), *label_parts]
        )
        drafts, labels = build.drafts, reader.label_writer() if source.labelled else None
        if "x" in files:
            build.reuse("features", files["x"].checksum)
        facts = reader.read_nodes(drafts["ids"], drafts.get("features"), labels)
        if "features" in drafts and drafts["features"].facts.get("in_place"):
            drafts["features"].facts["xxh3"] = files["x"].checksum
        summary: Facts = {"nodes": reader.nodes, "features": reader.width}
        notes, shape = list(reader.notes), shape_of(reader)
        if labels:
            found = labels.finish(reader.has_split, *(drafts[name] for name in label_parts))
            summary |= {"classes": found["classes"]} | drafts["split"].facts | drafts["test"].facts
            summary["valid"] += summary.pop("judging")
            notes += found["notes"]
            del labels
        budget.require(shape.least_bytes, shape.describe())
        if edge_file:
            facts["edges"] = build.edges(
                reader, edge_file, source.options, shape.block_bytes(budget)
            )
            summary["edges"] = facts["edges"]["distinct"]
            notes += facts["edges"]["notes"]
        for file in files.values():
            file.check_unchanged()
        record.facts |= facts | {"summary": summary, "shape": asdict(shape), "notes": notes}
        record.facts |= {"parts": build.commit(), "recipes": build.recipes}
