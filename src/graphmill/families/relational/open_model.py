"""A model of a database with a snapshot to score. `similar` stores embeddings; `explain` reads tables."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from graphmill.families.relational.facts import RelationalVersionFacts
from graphmill.families.relational.scoring import DatabaseScoring
from graphmill.ingest.database.source import role_of_table
from graphmill.prediction.family import Live, OpenModel, TrainedModel, Workspace
from graphmill.prediction.requests import BatchRequest
from graphmill.prediction.rereading import is_unchanged
from graphmill.store.artifacts import Artifact, Facts


class OpenDatabase(OpenModel[RelationalVersionFacts]):
    def __init__(
        self,
        model: TrainedModel[RelationalVersionFacts],
        workspace: Workspace,
        scoring: DatabaseScoring,
        files: dict[str, dict[str, str]],
        night: Artifact[Any],
    ) -> None:
        """The snapshot was read from `files`, which have a path and a checksum as a version's do."""
        super().__init__(model, workspace)
        self._scoring, self._files, self.faults = scoring, files, scoring.faults
        self._night = night

    @property
    def artifacts(self) -> list[Artifact[Any]]:
        return [*self._scoring.snapshot.parts.values(), self._scoring.ids]

    def predict(self, request: BatchRequest) -> Iterable[Facts]:
        from graphmill.families.relational.results import predictions

        return predictions(self._scoring, self._night, request, self.workspace.spread)

    def features(self) -> Iterator[Facts]:
        from graphmill.families.relational.results import features

        return features(self._scoring)

    def embeddings(self) -> Iterator[Facts]:
        return self._scoring.embeddings()

    def similar(self, name: str, top: int, kind: str | None) -> Facts:
        from graphmill.prediction.similar import similar_among_all

        return similar_among_all(self, name, top)

    def explain(self, name: str, time: object, top: int) -> Facts:
        from graphmill.families.relational.explanation import explain_entity

        store, tables = self.workspace.store, {}
        for table in self.model.facts["database"]["schema"]:
            file = self._files.get(role_of_table(table))
            if file and is_unchanged(store, file):
                tables[table] = Path(file["path"])
        moment = None if time is None else str(time)
        return explain_entity(store, self._scoring, tables, name, moment, top)

    def examples(self) -> dict[str, Facts]:
        from graphmill.prediction.id_columns import examples_for

        return examples_for(self._scoring.ids)

    def live(self) -> Live:
        from graphmill.families.relational.live.model import LiveDatabase

        return LiveDatabase(self.workspace.store, self._scoring)
