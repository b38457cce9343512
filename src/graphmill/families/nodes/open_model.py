"""A model of nodes with a graph to score. `similar` and `live` may add to the store; the rest use scratch."""

from collections.abc import Iterable, Iterator
from typing import Any

from graphmill.families.nodes.facts import NodeVersionFacts
from graphmill.families.nodes.scoring.outputs import Scoring
from graphmill.families.nodes.scoring.preparing import laid_out
from graphmill.prediction.family import Live, OpenModel, TrainedModel, Workspace
from graphmill.prediction.requests import BatchRequest
from graphmill.store.artifacts import Artifact, Facts
from graphmill.tables.writing.result_file import Columns


class OpenNodes(OpenModel[NodeVersionFacts]):
    def __init__(
        self,
        model: TrainedModel[NodeVersionFacts],
        workspace: Workspace,
        scoring: Scoring,
        night: Artifact[Any],
    ) -> None:
        super().__init__(model, workspace)
        self._scoring, self._night = scoring, night

    @property
    def artifacts(self) -> list[Artifact[Any]]:
        graph, dataset = self._scoring.graph, self._scoring.dataset
        return [*graph.values(), *([dataset.edges] if dataset else [])]

    def predict(self, request: BatchRequest) -> Iterable[Columns]:
        from graphmill.families.nodes.results import predictions

        return predictions(self._scoring, [self.model.version, self._night], request)

    def embeddings(self) -> Iterator[Columns]:
        return self._scoring.embeddings()

    def similar(self, name: str, top: int, kind: str | None) -> Columns:
        from graphmill.prediction.similar import similar_among_all

        return similar_among_all(self, name, top)

    def explain(self, name: str, time: object, top: int) -> Facts:
        from graphmill.families.nodes.explain.explanation import explain_node

        return explain_node(self._scoring, self.model.version, name, top)

    def examples(self) -> dict[str, Facts]:
        from graphmill.prediction.id_columns import examples_for

        return examples_for(self._scoring.graph["ids"])

    def live(self) -> Live:
        from graphmill.families.nodes.live.model import LiveNodes

        self._scoring = laid_out(self._scoring)
        return LiveNodes.of(self._scoring, self.model.version)
