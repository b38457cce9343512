"""Runs a model of nodes and its blend on a graph, spilling large outputs to the store's scratch folder.
Predictions and embeddings come in the order of the user's file, and logits in that of `positions`."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np

from graphmill.blending.components import blended
from graphmill.blending.facts import LABELLED, SMOOTHED, BlendFacts, Mix, kept_components
from graphmill.blending.graph_passes import GraphPasses
from graphmill.blending.propagation import KnownLabels
from graphmill.blending.scoring import remembered, with_mix
from graphmill.engines.quantize.code_features import CodeFeatures
from graphmill.engines.quantize.facts import is_codes
from graphmill.families.nodes.facts import PredictorFacts, Roles
from graphmill.families.nodes.scoring.graph_components import GraphComponents
from graphmill.families.nodes.scoring.known_labels import known_labels
from graphmill.families.nodes.scoring.prepared_rows import first_layer_rows
from graphmill.graph.csr import Graph
from graphmill.graph.features import Features, JoinedFeatures
from graphmill.graph.layout import ORDER, reordered
from graphmill.graph.neighborhood import InputGradients, LocalNetwork, Neighborhood
from graphmill.graph.spill import spill_columns
from graphmill.ingest.dataset import AVERAGING_BYTES, Dataset, Shape
from graphmill.ingest.facts import Ids
from graphmill.objectives.evaluation import LogitsOf
from graphmill.objectives.objective import Objective
from graphmill.objectives.task import blended_task
from graphmill.prediction.family import Workspace
from graphmill.prediction.id_columns import with_ids
from graphmill.prediction.predictions import in_chunks
from graphmill.runtime.arrays import NodeIds, Rows, inverse
from graphmill.runtime.devices import Gpu
from graphmill.runtime.memory import Budget, release_memory
from graphmill.runtime.progress import Bar, note
from graphmill.store.artifacts import Artifact
from graphmill.store.store import Store
from graphmill.tables.writing.result_file import Columns, embedding_columns
from graphmill.workers.placement import WorkerPlacement
from graphmill.workers.pool import WorkerPool


def _tiles(outputs: Features | Iterable[Rows]) -> Iterable[Rows]:
    return outputs if isinstance(outputs, Iterable) else (tile for _, tile in outputs.scan())


class NetworkRunner(Protocol):
    """The part of an engine that runs its models. `NodeEngine` describes each method."""

    name: ClassVar[str]

    def outputs(
        self, scoring: "Scoring", targets: NodeIds | None, embeddings: bool
    ) -> Features | Iterable[Rows]: ...

    def outputs_by_ranges(
        self, scoring: "Scoring", pool: WorkerPool
    ) -> Features | Iterable[Rows]: ...

    def held_bytes(self, version: Artifact) -> int: ...

    def prepare(self, scoring: "Scoring") -> "Scoring": ...

    def input_gradients(
        self, scoring: "Scoring", around: Neighborhood
    ) -> InputGradients | None: ...

    def local(self, scoring: "Scoring") -> LocalNetwork | None: ...


@dataclass(frozen=True)
class Scoring:
    """A version, and a graph that is ready for it: one that a job prepared, or else a plain `dataset`."""

    engine: NetworkRunner
    store: Store
    version: Artifact[Any]
    """A version has the `PredictorFacts`, and those that its own engine adds."""
    graph: Roles
    dataset: Dataset | None
    budget: Budget
    gpu: Gpu | None = None
    spread: WorkerPlacement | None = None
    """These workers compute the network's logits when all nodes' are wanted."""

    @staticmethod
    def of(
        engine: NetworkRunner,
        workspace: Workspace,
        version: Artifact[PredictorFacts],
        graph: Roles,
        dataset: Dataset | None = None,
    ) -> "Scoring":
        """Set aside from the budget what the model and any codes will hold."""
        features = graph["features"]
        codes = features.facts["resident_bytes"] if is_codes(features) else 0
        budget = workspace.budget.holding(codes + engine.held_bytes(version))
        return Scoring(
            engine,
            workspace.store,
            version,
            graph,
            dataset,
            budget,
            workspace.gpu,
            workspace.spread,
        )

    @property
    def _ids(self) -> Ids:
        return self.graph["ids"]

    @property
    def nodes(self) -> int:
        return self._ids.facts["nodes"]

    def block_bytes(self, held: int = 0) -> int:
        return Shape(self.nodes, 0).block_bytes(self.budget.holding(held), AVERAGING_BYTES)

    def positions(self, rows: NodeIds) -> NodeIds:
        """Return the graph's numbers for some input rows."""
        layout = self.graph.get("layout")
        return inverse(np.load(layout / ORDER))[rows] if layout else rows

    @contextmanager
    def opened(self) -> Iterator[tuple[Graph, Features]]:
        """Open the edges and the features, numbered as `positions` numbers them."""
        if "layout" in self.graph:
            yield Graph(self.graph["layout"].path), first_layer_rows(self.graph)
            return
        assert self.dataset
        stored = self.graph["features"]
        codes = nullcontext(CodeFeatures(stored)) if is_codes(stored) else None
        with codes or self.dataset.open_features() as rows:
            yield Graph(self.dataset.edges.path), rows

    @property
    def objective(self) -> Objective:
        return Objective(**self.version.facts["objective"])

    def network_logits(self, targets: NodeIds) -> Iterable[Rows]:
        """Return the network's own logits for sorted `positions`, in tiles."""
        if len(targets) == self.nodes:
            return _tiles(self._outputs_of_all(False))
        return _tiles(self.engine.outputs(self, targets, False))

    def _outputs_of_all(self, embeddings: bool) -> Features | Iterable[Rows]:
        if embeddings or not self.spread:
            return self.engine.outputs(self, None, embeddings)
        with WorkerPool(self.spread) as pool:
            return self.engine.outputs_by_ranges(replace(self, spread=None, gpu=None), pool)

    @property
    def inputs(self) -> list[Artifact[Any]]:
        """Return the artifacts that decide the network's outputs."""
        return [self.version, *self.graph.values(), *([self.dataset.edges] if self.dataset else [])]

    @contextmanager
    def surroundings(self, hops: int) -> Iterator[GraphPasses]:
        """Open the graph with its nodes' own features, and without any neighbor means beside them."""
        memory = self.block_bytes() // 2
        with self.opened() as (graph, rows), self.store.scratch() as scratch:
            own = rows.parts[0] if isinstance(rows, JoinedFeatures) else rows
            yield GraphPasses(graph, own, hops, scratch, memory)

    def components(
        self, names: list[str], hops: int, home: Path, known: KnownLabels | None, network: LogitsOf
    ) -> GraphComponents:
        task = blended_task(self.objective)
        return GraphComponents(task, names, hops, home, known, network, self.surroundings)

    def mix(self, blend: BlendFacts) -> tuple[Mix, KnownLabels | None]:
        """Return the blend's weights (a mix) that suit this graph, with any training labels that they use."""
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
        if not (blend := self.version.facts["blend"]):
            return self.network_logits(targets)
        return self.mixed_logits(*self.mix(blend), targets)

    def mixed_logits(self, mix: Mix, known: KnownLabels | None, targets: NodeIds) -> Iterable[Rows]:
        network: LogitsOf = self.network_logits
        if SMOOTHED in mix["weights"]:
            everyone = np.arange(self.nodes, dtype=np.int32)
            with self.store.scratch() as scratch:
                network = remembered(network, everyone, self.objective.outputs, scratch)
        others = None
        if len(mix["weights"]) > 1 and (blend := self.version.facts["blend"]):
            names, folder = [*mix["weights"]], self.version.path
            others = self.components(names, blend["hops"], folder, known, network)
        return with_mix(mix, network, others)(targets)

    def _on_disk(self, outputs: Features | Iterable[Rows]) -> Features:
        if not isinstance(outputs, Iterable):
            return outputs
        tiles = iter(outputs)
        first = next(tiles)
        shape = self.nodes, [0, first.shape[1]]
        with self.store.scratch() as scratch:  # the file stays open after its folder goes
            (rows,) = spill_columns(chain([first], tiles), *shape, np.float32, scratch)
        release_memory()
        return rows

    def for_all(self, embeddings: bool, held: int = 0) -> Iterator[Rows]:
        """Return the outputs in the order of the user's file, to a writer that takes `held` bytes."""
        blend = None if embeddings else self.version.facts["blend"]
        if has_components := len(kept_components(blend)) > 1:
            outputs = self._on_disk(self.logits(np.arange(self.nodes, dtype=np.int32)))
        else:
            outputs = self._on_disk(self._outputs_of_all(embeddings))
        tiles = in_chunks(
            self._in_file_order(outputs, self.block_bytes(held))
            if "layout" in self.graph
            else iter(_tiles(outputs))
        )
        # Calibration alone is applied on the way out, which saves a copy on disk.
        return blended(blend["whole"], tiles, {}) if blend and not has_components else tiles

    def _in_file_order(self, outputs: Features, memory: int) -> Iterator[Rows]:
        rows = np.load(self.graph["layout"] / ORDER)
        with self.store.scratch() as scratch, Bar("write", len(rows)) as bar:
            yield from bar.counting(reordered(outputs, rows, "float32", memory, scratch))

    def embeddings(self) -> Iterator[Columns]:
        return with_ids(self._ids, map(embedding_columns, self.for_all(embeddings=True)))
