"""A node model's output for every node of a graph, in the order of the user's file."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import ClassVar, Protocol

import numpy as np

from graphmill.blending.facts import LABELLED, SMOOTHED, BlendFacts, Mix, kept_members
from graphmill.blending.members import blended
from graphmill.blending.propagation import KnownLabels
from graphmill.blending.scoring import remembered, with_mix
from graphmill.blending.surroundings import Surroundings
from graphmill.engines.quantize.code_features import CodeFeatures
from graphmill.engines.quantize.config import CODEBOOK_FILES, Scheme
from graphmill.engines.quantize.facts import is_codes
from graphmill.graph.csr import Graph
from graphmill.graph.defaults import DataSize, default_parts, feature_type
from graphmill.graph.features import Features
from graphmill.graph.layout import ORDER, reordered
from graphmill.graph.neighborhood import LocalNetwork, Neighborhood, Slopes
from graphmill.graph.spill import spill_columns
from graphmill.graph.stages import feature_layout_stage, layout_stage, partition_stage
from graphmill.ingest.dataset import AVERAGING_BYTES, Dataset, Shape
from graphmill.ingest.facts import Ids
from graphmill.ingest.nodes.extras import extras_stage
from graphmill.ingest.nodes.stage import ingest
from graphmill.ingest.source import NodeSource
from graphmill.ingest.text.stages import embed_here
from graphmill.model_facts import (
    NodeVersion,
    PredictorFacts,
    Roles,
    as_node_model,
    is_kge,
    is_link_model,
    is_relational,
)
from graphmill.objectives.evaluation import LogitsOf
from graphmill.objectives.label_files import CLASSES
from graphmill.objectives.objective import Objective
from graphmill.objectives.task import blended_task
from graphmill.prediction.database_outputs import open_database
from graphmill.prediction.graph_members import GraphMembers, surroundings
from graphmill.prediction.joined_features import join_stage, with_features
from graphmill.prediction.known_labels import known_labels
from graphmill.prediction.predictions import Predictions, in_chunks
from graphmill.prediction.prepared_rows import encode_like, first_layer_rows
from graphmill.prediction.reading import as_trained, survey_as_trained
from graphmill.prediction.result_file import Columns, embedding_columns, with_ids
from graphmill.runtime.arrays import NodeIds, Rows, inverse
from graphmill.runtime.devices import Gpu
from graphmill.runtime.engines import engine_named
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget, release_memory
from graphmill.runtime.progress import Bar, note
from graphmill.store.artifacts import Artifact
from graphmill.store.durable import read_json
from graphmill.store.registry import follow, reference
from graphmill.store.store import Store
from graphmill.store.version_facts import Version


def _training_graph(store: Store, version: NodeVersion) -> Roles:
    found = {
        role: artifact
        for role, name in version.facts["graph"].items()
        if (artifact := store.find(name))
    }
    if len(found) < len(version.facts["graph"]):
        raise InputError(
            f"The graph that {reference(version)} was trained on is not whole in {store.root}. "
            "Pass its files with --data, or the right --store."
        )
    return found


def _tiles(outputs: Features | Iterable[Rows]) -> Iterable[Rows]:
    return outputs if isinstance(outputs, Iterable) else (tile for _, tile in outputs.scan())


class Predictor(Protocol):
    """The part of an engine that runs its models. `flows.node_engine.NodeEngine` describes each method."""

    name: ClassVar[str]

    def outputs(
        self, scoring: "Scoring", targets: NodeIds | None, embeddings: bool
    ) -> Features | Iterable[Rows]: ...

    def held_bytes(self, version: Artifact) -> int: ...

    def prepare(self, scoring: "Scoring") -> "Scoring": ...

    def slopes(self, scoring: "Scoring", around: Neighborhood) -> Slopes | None: ...

    def local(self, scoring: "Scoring") -> LocalNetwork | None: ...


@dataclass(frozen=True)
class Scoring:
    """A version, and a graph that is ready for it: one that a job prepared, or else a plain `dataset`."""

    engine: Predictor
    store: Store
    version: Artifact[PredictorFacts]
    graph: Roles
    dataset: Dataset | None
    budget: Budget
    gpu: Gpu | None = None

    @staticmethod
    def of(
        engine: Predictor,
        store: Store,
        version: Artifact[PredictorFacts],
        graph: Roles,
        dataset: Dataset | None,
        budget: Budget,
    ) -> "Scoring":
        """Set aside from `budget` what the model and any codes will hold."""
        features = graph["features"]
        held = (features.facts["resident_bytes"] if is_codes(features) else 0) + engine.held_bytes(
            version
        )
        return Scoring(engine, store, version, graph, dataset, budget.holding(held))

    @property
    def _ids(self) -> Ids:
        return self.graph["ids"]

    def on(self, gpu: Gpu | None) -> "Scoring":
        return replace(self, gpu=gpu)

    def block_bytes(self, held: int = 0) -> int:
        shape = Shape(self._ids.facts["nodes"], 0)
        return shape.block_bytes(self.budget.holding(held), AVERAGING_BYTES)

    def positions(self, rows: NodeIds) -> NodeIds:
        """Return the graph's numbers for some input rows."""
        return (
            inverse(np.load(self.graph["layout"] / ORDER))[rows] if "layout" in self.graph else rows
        )

    @contextmanager
    def opened(self) -> Iterator[tuple[Graph, Features]]:
        """Open the edges and the features, numbered as `positions` numbers them."""
        if "layout" in self.graph:
            yield Graph(self.graph["layout"].path), first_layer_rows(self.graph)
            return
        assert self.dataset
        stored = self.graph["features"]
        with (
            nullcontext(CodeFeatures(stored))
            if is_codes(stored)
            else self.dataset.open_features() as rows
        ):
            yield Graph(self.dataset.edges.path), rows

    @property
    def objective(self) -> Objective:
        return Objective(**self.version.facts["objective"])

    def network_logits(self, targets: NodeIds) -> Iterable[Rows]:
        """Return the network's own logits for sorted `positions`, in tiles."""
        everyone = len(targets) == self._ids.facts["nodes"]
        return _tiles(self.engine.outputs(self, None if everyone else targets, False))

    def surroundings(self, hops: int) -> AbstractContextManager[Surroundings]:
        return surroundings(self.store, self.opened, hops, self.block_bytes() // 2)

    def members(
        self, names: list[str], hops: int, home: Path, known: KnownLabels | None, network: LogitsOf
    ) -> GraphMembers:
        task = blended_task(self.objective)
        return GraphMembers(task, names, hops, home, known, network, self.surroundings)

    def mix(self, blend: BlendFacts) -> tuple[Mix, KnownLabels | None]:
        """Return the mix that suits this graph, with the training labels if it uses them."""
        if not {*LABELLED} & blend["whole"]["weights"].keys():
            return blend["whole"], None
        with self.opened() as (graph, _):
            outputs = self.objective.outputs
            if known := known_labels(self.version, outputs, self._ids, self.positions, graph):
                return blend["whole"], known
        note(
            "This graph shares few edges with the one trained on, so the training labels are not used."
        )
        return blend["unlabelled"], None

    def logits(self, targets: NodeIds) -> Iterable[Rows]:
        """Return the model's logits for sorted `positions`, in tiles."""
        if not (blend := self.version.facts.get("blend")):
            return self.network_logits(targets)
        return self.mixed_logits(*self.mix(blend), targets)

    def mixed_logits(self, mix: Mix, known: KnownLabels | None, targets: NodeIds) -> Iterable[Rows]:
        network: LogitsOf = self.network_logits
        if SMOOTHED in mix["weights"]:
            everyone = np.arange(self._ids.facts["nodes"], dtype=np.int32)
            with self.store.scratch() as scratch:
                network = remembered(network, everyone, self.objective.outputs, scratch)
        others = None
        if len(mix["weights"]) > 1 and (blend := self.version.facts.get("blend")):
            others = self.members(
                [*mix["weights"]], blend["hops"], self.version.path, known, network
            )
        return with_mix(mix, network, others)(targets)

    def _on_disk(self, outputs: Features | Iterable[Rows]) -> Features:
        if not isinstance(outputs, Iterable):
            return outputs
        first = next(tiles := iter(outputs))
        shape = self._ids.facts["nodes"], [0, first.shape[1]]
        with self.store.scratch() as scratch:  # the file stays open after its folder goes
            (rows,) = spill_columns(chain([first], tiles), *shape, np.float32, scratch)
        release_memory()
        return rows

    def _for_all(self, embeddings: bool, held: int = 0) -> Iterator[Rows]:
        """Return the outputs in the order of the user's file, to a writer that takes `held` bytes."""
        blend = None if embeddings else self.version.facts.get("blend")
        if has_members := len(kept_members(blend)) > 1:
            outputs = self._on_disk(
                self.logits(np.arange(self._ids.facts["nodes"], dtype=np.int32))
            )
        else:
            outputs = self._on_disk(self.engine.outputs(self, None, embeddings))
        tiles = in_chunks(
            self._in_file_order(outputs, self.block_bytes(held))
            if "layout" in self.graph
            else iter(_tiles(outputs))
        )
        # Calibration alone is applied on the way out, which saves a copy on disk.
        return blended(blend["whole"], tiles, {}) if blend and not has_members else tiles

    def _in_file_order(self, outputs: Features, memory: int) -> Iterator[Rows]:
        rows = np.load(self.graph["layout"] / ORDER)
        with self.store.scratch() as scratch, Bar("write", len(rows)) as bar:
            yield from bar.counting(reordered(outputs, rows, "float32", memory, scratch))

    def embeddings(self) -> Iterator[Columns]:
        return with_ids(self._ids, map(embedding_columns, self._for_all(True)))

    def predictions(self, probabilities: bool) -> Iterator[Columns]:
        """Return the columns of predictions. Refuse at once if the `probabilities` exceed the budget."""
        shape, classes = Shape(self._ids.facts["nodes"], 0), read_json(self.version / CLASSES)
        results = Predictions(self.objective, classes, shape.nodes, probabilities)
        self.budget.holding(results.held_bytes).require(
            shape.least_bytes,
            f"the probabilities of {len(classes):,} classes on {shape.nodes:,} nodes",
            ", or leave out --probabilities",
        )
        return with_ids(self._ids, results.columns(self._for_all(False, results.held_bytes)))


def _ready(
    store: Store,
    version: NodeVersion,
    graph: Roles,
    dataset: Dataset | None,
    budget: Budget,
    gpu: Gpu | None = None,
) -> Scoring:
    ids: Ids = graph["ids"]
    shape = Shape(ids.facts["nodes"], version.facts["dataset"]["features"])
    scoring = Scoring.of(
        engine_named(version.facts["engine"]), store, version, graph, dataset, budget
    ).on(gpu)
    scoring.budget.require(shape.least_bytes, shape.describe())
    return scoring.engine.prepare(scoring)


def source_of_features(store: Store, version: NodeVersion) -> Version:
    link = version.facts["features_from"]
    assert link
    if not (other := follow(store, link)):
        raise InputError(
            f"{reference(version)} takes features from {link['model']}, which is not in {store.root}."
        )
    return other


def _new_dataset(store: Store, version: NodeVersion, source: NodeSource, budget: Budget) -> Dataset:
    shape = survey_as_trained(store, version, source, budget)
    budget.require(shape.least_bytes, shape.describe())
    dataset = ingest(store, source := as_trained(version, source), budget)
    for text in dataset.record.facts["notes"]:
        note(text)
    if stage := extras_stage(
        store, dataset, source.options.text_encoder, budget, embed_here(store, None)
    ):
        dataset = with_features(dataset, store.run(stage))
    if version.facts["features_from"]:
        other = source_of_features(store, version)
        dataset = with_features(
            dataset, store.run(join_stage(store, dataset, other, budget, embeddings_of))
        )
    return dataset


def scoring_stored(
    store: Store, version: NodeVersion, holder: NodeVersion, budget: Budget, gpu: Gpu | None = None
) -> Scoring:
    """Prepare a version to score the graph that `holder` names, which is in a form that it reads."""
    return _ready(store, version, _training_graph(store, holder), None, budget, gpu)


def laid_out(scoring: Scoring) -> Scoring:
    """Store a graph that was read for this call as a job would. Live scoring needs that form."""
    if not (dataset := scoring.dataset):
        return scoring
    store, graph, shape = scoring.store, dict(scoring.graph), dataset.shape
    if "layout" not in graph:
        memory = shape.block_bytes(scoring.budget)
        parts = store.run(partition_stage(dataset.edges, default_parts(shape.nodes)))
        graph["layout"] = layout = store.run(layout_stage(dataset.edges, parts, True, memory))
        if not is_codes(graph["features"]):
            size = DataSize(shape.nodes, 0, largest_feature=dataset.features.facts["largest"])
            graph["features"] = store.run(
                feature_layout_stage(
                    store, dataset.rows, layout, feature_type("auto", size), memory
                )
            )
    graph |= {role: dataset.parts[role] for role in ("times", "messages") if role in dataset.parts}
    return replace(scoring, graph=graph, dataset=None)


def scoring_on(
    store: Store,
    version: NodeVersion,
    source: NodeSource | None,
    budget: Budget,
    gpu: Gpu | None = None,
) -> Scoring:
    """Prepare a version to score the graph in `source`, or else the one that it was trained on."""
    if source is None:
        return scoring_stored(store, version, version, budget, gpu)
    return scoring_dataset(
        store, version, _new_dataset(store, version, source, budget), budget, gpu
    )


def scoring_dataset(
    store: Store, version: NodeVersion, dataset: Dataset, budget: Budget, gpu: Gpu | None
) -> Scoring:
    """Prepare a version to score a dataset that was read with its own encoders."""
    scheme = version.facts["quantization"]
    codes = encode_like(store, version, Scheme(**scheme), dataset) if scheme else None
    graph: Roles = {"ids": dataset.ids, "features": codes or dataset.features}
    return _ready(store, version, graph, dataset, budget, gpu)


def embeddings_of(store: Store, version: Version, budget: Budget) -> Iterator[Columns]:
    """Return a version's embeddings under the user's ids, whichever engine made it."""
    if is_kge(version):
        from graphmill.prediction.links import Links

        return Links(version, budget).entity_rows()
    if is_link_model(version):
        from graphmill.prediction.pairs.opened import OpenLinks

        return OpenLinks.of(version, budget).embeddings()
    if is_relational(version):
        return open_database(store, version, None, budget, None).embeddings(None)
    return scoring_on(store, as_node_model(version), None, budget).embeddings()


def _input_form(version: NodeVersion) -> list[object]:
    facts, files = version.facts, version.files
    codebooks = [files[name]["xxh3"] for name in CODEBOOK_FILES if name in files]
    read = {name: each for name, each in facts["read"].items() if name != "width"}
    inputs = read, facts["features_from"], facts["dataset"]["features"]
    encoder = facts["given"]["read"].get("text_encoder")
    return [facts["engine"], encoder, *inputs, facts["quantization"], codebooks]


def reads_graph_of(version: NodeVersion, other: NodeVersion) -> bool:
    """Return whether the graph that `other` was trained on is stored in the form that `version` reads."""
    return _input_form(version) == _input_form(other)


def scoring_beside(
    store: Store, version: NodeVersion, today: NodeVersion, source: NodeSource, budget: Budget
) -> Scoring:
    """Prepare a version to score the graph that `today` was trained on, reusing its stages if they fit."""
    if reads_graph_of(version, today):
        return scoring_stored(store, version, today, budget)
    options = replace(source.options, directed=version.facts["read"]["directed"])
    # With its labels, the graph keeps to --time-column even for a version of format 1.
    source = replace(source, options=options, labelled=bool(options.time_column))
    return scoring_on(store, version, source, budget)
