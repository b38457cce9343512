"""Reading a source into its artifacts. None is committed until all of the input has passed."""

from contextlib import ExitStack
from dataclasses import asdict

from graphmill.graph.csr_build import build_graph
from graphmill.ingest.arrays import ArrayReader
from graphmill.ingest.dataset import VERSION, Shape
from graphmill.ingest.reader import Reader
from graphmill.ingest.source import NodeSource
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


def _earlier(store: Store, recipe: str) -> Artifact | None:
    """An earlier dataset with a part made by the same recipe, such as the edges before a relabelling."""
    return next((each for each in store.all_of("ingest") if recipe in each["recipes"]), None)


def build_dataset(
    store: Store, source: NodeSource, files: dict[str, InputFile], budget: Budget, record: Draft
) -> None:
    reader, options = open_reader(source), source.options
    parts: dict[str, Artifact] = {}
    recipes = []
    with ExitStack() as stack:
        names = ["ids", "features", "edges"] + ["split", "labels", "test"] * source.labelled
        drafts = {name: stack.enter_context(store.draft()) for name in names}

        def reuse(part: str, *recipe: object) -> Artifact | None:
            recipes.append(key_of(VERSION, part, recipe))
            if earlier := _earlier(store, recipes[-1]):
                parts[part] = store.require(earlier["parts"][part])
                del drafts[part]
            return earlier

        if "x" in files:
            reuse("features", files["x"].checksum)
        labels = reader.label_writer() if source.labelled else None
        facts = reader.read_nodes(drafts["ids"], drafts.get("features"), labels)
        if "features" in drafts and drafts["features"].facts.get("in_place"):
            drafts["features"].facts["xxh3"] = files["x"].checksum
        summary: Facts = {"nodes": reader.nodes, "edges": 0, "features": reader.width}
        if labels:
            found = labels.finish(reader.has_split, *(drafts[name] for name in names[3:]))
            summary |= {"classes": found["classes"]} | drafts["split"].facts | drafts["test"].facts
            reader.notes += found["notes"]
            del labels
        notes = list(reader.notes)

        shape = shape_of(reader)
        budget.require(shape.least_bytes, shape.describe())
        edge_file = files["edges" if source.is_table else "edge_index"]
        recipe = (
            edge_file.checksum,
            drafts["ids"].content_key(),
            options.directed,
            options.unknown_nodes,
        )
        if earlier := reuse("edges", *recipe):
            facts["edge_counts"], facts["edge_notes"] = (
                earlier["edge_counts"],
                earlier["edge_notes"],
            )
        else:
            edges, scratch = drafts["edges"], stack.enter_context(store.scratch())
            counts = build_graph(
                reader.read_edges(),
                reader.nodes,
                options.directed,
                edges.path,
                scratch,
                shape.block_bytes(budget),
            )
            edges.facts |= {"nodes": reader.nodes, "entries": counts.entries}
            facts["edge_counts"], facts["edge_notes"] = asdict(counts), reader.notes[len(notes) :]
        summary["edges"] = facts["edge_counts"]["distinct"]

        for file in files.values():
            file.check_unchanged()
        parts |= {name: store.add(name, draft) for name, draft in drafts.items()}
    record.facts |= facts | {
        "summary": summary,
        "shape": asdict(shape),
        "notes": notes + facts["edge_notes"],
        "recipes": recipes,
        "parts": {name: parts[name].path.name for name in names},
    }
