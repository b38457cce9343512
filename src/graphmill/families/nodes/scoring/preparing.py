"""Builds in the store what a version needs to score a graph: its own, a later run's, or a user's files."""

from dataclasses import replace
from pathlib import Path

from graphmill.engines.quantize.config import CODEBOOK_FILES, Scheme
from graphmill.engines.quantize.facts import is_codes
from graphmill.families.nodes.facts import NodeVersion, Roles
from graphmill.families.nodes.scoring.joined_features import join_stage
from graphmill.families.nodes.scoring.outputs import Scoring
from graphmill.families.nodes.scoring.prepared_rows import encode_like
from graphmill.families.nodes.scoring.reading import as_trained, survey_as_trained
from graphmill.graph.defaults import DataSize, default_parts, feature_type
from graphmill.graph.facts import Partition
from graphmill.graph.stages import feature_layout_stage, layout_stage, partition_stage
from graphmill.ingest.dataset import Dataset, Shape
from graphmill.ingest.facts import Ids
from graphmill.ingest.nodes.extras import extras_stage
from graphmill.ingest.nodes.stage import ingest
from graphmill.ingest.source import NodeSource, ReadOptions
from graphmill.ingest.text.stages import embed_here
from graphmill.prediction.family import Workspace
from graphmill.prediction.rereading import names_of, reread, stored_parts
from graphmill.runtime.engines import engine_named
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note_each
from graphmill.store.artifacts import Facts
from graphmill.store.registry import follow, reference
from graphmill.store.store import Store
from graphmill.store.version_facts import Version, VersionLink

_RECORD = "record"
"""A graph that was read again keeps its dataset's record under this role."""


def _ready(
    workspace: Workspace, version: NodeVersion, graph: Roles, dataset: Dataset | None
) -> Scoring:
    ids: Ids = graph["ids"]
    shape = Shape(ids.facts["nodes"], version.facts["dataset"]["features"])
    engine = engine_named(version.facts["engine"])
    scoring = Scoring.of(engine, workspace, version, graph, dataset)
    scoring.budget.require(shape.least_bytes, shape.describe())
    return scoring.engine.prepare(scoring)


def source_of_features(store: Store, version: NodeVersion, link: VersionLink) -> Version:
    """Return the model that a version's `--features-from` named."""
    if not (other := follow(store, link)):
        raise InputError(
            f"{reference(version)} takes features from {link['model']}, which is not in {store.root}."
        )
    return other


def read_graph(workspace: Workspace, version: NodeVersion, source: NodeSource) -> Dataset:
    """Ingest a graph into the store with a version's own encoders, texts and joined features."""
    store, budget = workspace.store, workspace.budget
    shape = survey_as_trained(store, version, source, budget)
    budget.require(shape.least_bytes, shape.describe())
    source = as_trained(version, source)
    dataset = ingest(store, source, budget)
    note_each(dataset.record.facts["notes"])
    embed = embed_here(store, None)
    if stage := extras_stage(store, dataset, source.options.text_encoder, budget, embed):
        dataset = dataset.with_features(store.run(stage))
    if link := version.facts["features_from"]:
        other = source_of_features(store, version, link)
        dataset = dataset.with_features(store.run(join_stage(store, dataset, other, budget)))
    return dataset


def _scoring_on_stored(workspace: Workspace, version: NodeVersion, holder: NodeVersion) -> Scoring:
    """Prepare a version to score the graph that `holder` names, which is in a form that it reads."""
    return _ready(workspace, version, stored_parts(workspace.store, holder, "graph"), None)


def scoring_on_dataset(workspace: Workspace, version: NodeVersion, dataset: Dataset) -> Scoring:
    """Prepare a version to score a dataset that `read_graph` has read for it."""
    scheme = version.facts["quantization"]
    codes = encode_like(workspace.store, version, Scheme(**scheme), dataset) if scheme else None
    graph: Roles = {"ids": dataset.ids, "features": codes or dataset.features}
    return _ready(workspace, version, graph, dataset)


def lay_out(scoring: Scoring, dataset: Dataset) -> tuple[Partition, Roles]:
    """Partition a new graph. Return its parts, and by role its layout and its reordered features."""
    store, shape, features = scoring.store, dataset.shape, scoring.graph["features"]
    memory = shape.block_bytes(scoring.budget)
    parts = store.run(partition_stage(dataset.edges, default_parts(shape.nodes)))
    layout = store.run(layout_stage(dataset.edges, parts, True, memory))
    if not is_codes(features):
        size = DataSize(shape.nodes, 0, largest_feature=dataset.features.facts["largest"])
        dtype = feature_type("auto", size)
        features = store.run(feature_layout_stage(store, dataset.rows, layout, dtype, memory))
    return parts, {"layout": layout, "features": features}


def laid_out(scoring: Scoring) -> Scoring:
    """Store a graph that was read for this call as a job would. Live scoring needs that form."""
    if not (dataset := scoring.dataset):
        return scoring
    graph = dict(scoring.graph)
    if "layout" not in graph:
        graph |= lay_out(scoring, dataset)[1]
    graph |= {role: dataset.parts[role] for role in ("times", "messages") if role in dataset.parts}
    return replace(scoring, graph=graph, dataset=None)


def _input_form(version: NodeVersion) -> list[object]:
    facts, files = version.facts, version.files
    codebooks = [files[name]["xxh3"] for name in CODEBOOK_FILES if name in files]
    read = {name: each for name, each in facts["read"].items() if name != "width"}
    inputs = read, facts["features_from"], facts["dataset"]["features"]
    encoder = facts["given"]["read"].get("text_encoder")
    return [facts["engine"], encoder, *inputs, facts["quantization"], codebooks]


def _reads_graph_of(version: NodeVersion, other: NodeVersion) -> bool:
    """Return whether the graph that `other` was trained on is stored in the form that `version` reads."""
    return _input_form(version) == _input_form(other)


def scoring_beside(
    workspace: Workspace, version: NodeVersion, today: NodeVersion, source: NodeSource
) -> Scoring:
    """Prepare a version to score the graph that `today` was trained on, reusing its stages if they fit."""
    if _reads_graph_of(version, today):
        return _scoring_on_stored(workspace, version, today)
    options = replace(source.options, directed=version.facts["read"]["directed"])
    source = replace(source, options=options, labelled=bool(options.time_column))
    return scoring_on_dataset(workspace, version, read_graph(workspace, version, source))


def readable_night(workspace: Workspace, version: NodeVersion, night: NodeVersion) -> NodeVersion:
    """Return a version whose `graph` names the data of `night`, ingested again if `version` needs that."""

    def read(files: dict[str, Path]) -> Facts:
        source = NodeSource(night.facts["name"], files, ReadOptions(**night.facts["given"]["read"]))
        if "nodes" not in files:
            is_ogb = files["edge_index"].name in ("data.npz", "edge.csv.gz")
            source = replace(source, form="ogb" if is_ogb else "arrays")
        scoring = scoring_beside(replace(workspace, gpu=None), version, night, source)
        dataset = scoring.dataset
        assert dataset
        if dataset.matrix:  # the features lie in the user's own file, and so need a copy
            return {"parts": names_of(laid_out(scoring).graph)}
        # The record is whole only with its own parts, of which further features may have replaced one.
        recorded = {f"{_RECORD}/{x}": name for x, name in dataset.record.facts["parts"].items()}
        return {"parts": names_of(dataset.parts | {_RECORD: dataset.record}) | recorded}

    if _reads_graph_of(version, night):
        return night
    return reread(workspace.store, version, night, read)


def scoring_on_night(workspace: Workspace, version: NodeVersion, night: NodeVersion) -> Scoring:
    """Prepare a version to score the graph that `night` was trained on, which may be its own."""
    store, holder = workspace.store, readable_night(workspace, version, night)
    names = holder.facts["graph"]
    if _RECORD not in names:
        return _scoring_on_stored(workspace, version, holder)
    parts = {x: store.require(name) for x, name in names.items() if not x.startswith(_RECORD)}
    dataset = Dataset(parts, store.require(names[_RECORD]), None)
    return scoring_on_dataset(workspace, version, dataset)
