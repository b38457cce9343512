"""A model of nodes with a graph to score. `similar` and `live` may add to the store; the rest use scratch."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from graphmill.families.nodes.facts import NodeVersionFacts
from graphmill.families.nodes.scoring.outputs import Scoring
from graphmill.families.nodes.scoring.preparing import laid_out
from graphmill.ingest.source import ReadOptions
from graphmill.prediction.family import Live, OpenModel, TrainedModel, Workspace
from graphmill.store.artifacts import Artifact, Facts
from graphmill.tables.writing.result_file import Columns


class OpenNodes(OpenModel[NodeVersionFacts]):
    def __init__(
        self, model: TrainedModel[NodeVersionFacts], workspace: Workspace, scoring: Scoring
    ) -> None:
        super().__init__(model, workspace)
        self._scoring = scoring

    @property
    def artifacts(self) -> list[Artifact[Any]]:
        graph, dataset = self._scoring.graph, self._scoring.dataset
        return [*graph.values(), *([dataset.edges] if dataset else [])]

    def predict(
        self, ids: Path | None, read: ReadOptions, probabilities: bool, interval: float | None
    ) -> Iterable[Columns]:
        if not ids:
            return self._scoring.predictions(probabilities, interval)
        from graphmill.families.nodes.asked_nodes import asked_predictions

        return asked_predictions(
            self._scoring, self.model.version, ids, read, probabilities, interval
        )

    def embeddings(self) -> Iterator[Columns]:
        return self._scoring.embeddings()

    def similar(self, name: str, top: int, kind: str | None) -> Columns:
        from graphmill.prediction.similar import similar_among_all

        return similar_among_all(self, name, top)

    def explain(self, name: str, time: object, top: int) -> Facts:
        from graphmill.families.nodes.explain.explanation import explain_node

        return explain_node(self._scoring, self.model.version, name, top)

    def live(self) -> Live:
        from graphmill.families.nodes.live.model import LiveNodes

        self._scoring = laid_out(self._scoring)
        return LiveNodes.of(self._scoring, self.model.version)
