"""Defines and runs the `ingest` stage, which reads a graph into the store. A cached run loads no reader."""

import time
from pathlib import Path

from graphmill.ingest.dataset import VERSION, Dataset, Shape, identify_if_quick
from graphmill.ingest.facts import DatasetFacts
from graphmill.ingest.source import NodeSource
from graphmill.runtime.memory import Budget
from graphmill.store.artifacts import Draft
from graphmill.store.inputs import InputFile, unchanging
from graphmill.store.store import Stage, Store
from graphmill.tables.file_kinds import kind_of


def _name_in_key(role: str, path: Path) -> str:
    """Return what a key needs of a file's name: its format, or for a split file the whole name."""
    return path.name.lower() if role.endswith("_idx") else kind_of(path)


def _stage(
    store: Store, source: NodeSource, files: dict[str, InputFile], budget: Budget
) -> Stage[DatasetFacts]:
    def build(_: Draft) -> DatasetFacts:
        from graphmill.ingest.nodes.build import build_dataset

        with unchanging(files.values()):
            return build_dataset(store, source, files, budget)

    content = {role: [file.checksum, _name_in_key(role, file.path)] for role, file in files.items()}
    trained = source.encoders, source.extras, source.task
    known = source.time, source.late
    settings = [content, source.options, source.labelled, *trained, source.may_be_bare, *known]
    return Stage("ingest", VERSION, (), settings, build)


def ingest(store: Store, source: NodeSource, budget: Budget) -> Dataset:
    """Read the files into the store, unless they are there already."""
    start = time.perf_counter()
    files = {role: store.inputs.identify(path) for role, path in source.files.items()}
    record = store.run(_stage(store, source, files, budget))
    for file in files.values():
        store.inputs.remember(file)
    record.facts["notes"] += source.notes
    parts = {part: store.require(name) for part, name in record.facts["parts"].items()}
    matrix = files["x"] if parts["features"].facts.get("in_place") else None
    return Dataset(parts, record.since(start), matrix)


def survey(store: Store, source: NodeSource, budget: Budget) -> Shape:
    """Return the dataset's shape, from the store or else from the files' headers, which are checked."""
    known = identify_if_quick(store, source.files)
    if known and (record := store.find(_stage(store, source, known, budget).folder)):
        facts: DatasetFacts = record.facts
        return Shape(**facts["shape"])
    from graphmill.ingest.nodes.build import open_reader, shape_of

    return shape_of(open_reader(source))
