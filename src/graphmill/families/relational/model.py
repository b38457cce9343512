"""A stored model of a database: what it offers, which data it can open, and what promotion asks of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, ClassVar

from graphmill.families.relational.facts import RelationalVersion, RelationalVersionFacts
from graphmill.families.relational.open_model import OpenDatabase
from graphmill.families.relational.scoring import (
    named_as_trained,
    options_of,
    readable_night,
    scoring_on_files,
    scoring_on_night,
)
from graphmill.ingest.database.questions.wording import in_words
from graphmill.ingest.database.source import DatabaseSource, locate_database, spelling_in
from graphmill.ingest.source import ReadOptions
from graphmill.prediction.answers import Truth
from graphmill.prediction.family import Workspace
from graphmill.prediction.label_model import LabelModel
from graphmill.store.store import Store
from graphmill.tables.fetching.local import as_local
from graphmill.tables.in_memory import ANY_TABLES


class RelationalModel(LabelModel[RelationalVersionFacts]):
    purpose, labelled = "predicts for the rows of a database", "examples"
    offers: ClassVar = {
        "predict": ("ids", "probabilities", "interval", "reasons", "rows", "time"),
        "export": ("features",),
        "explain": ("time",),
        "similar": (),
    }

    def open(self, workspace: Workspace, night: RelationalVersion) -> OpenDatabase:
        scoring = scoring_on_night(workspace, self.version, night)
        return OpenDatabase(self, workspace, scoring, night.facts["data"], night)

    @contextmanager
    def locate(
        self, store: Store, data: Any, read: ReadOptions, labelled: bool = False
    ) -> Iterator[DatabaseSource | None]:
        spelling = spelling_in(read, f"{self.name} reads a database")
        options = replace(options_of(self.version), **spelling)
        with as_local(store, data, ANY_TABLES, self.facts["database"]["schema"]) as folder:
            yield (
                named_as_trained(self.version, locate_database(folder, options)) if folder else None
            )

    def open_files(self, workspace: Workspace, source: DatabaseSource) -> OpenDatabase:
        scoring = scoring_on_files(workspace, self.version, source)
        files = {
            role: {"path": str(path), "xxh3": workspace.store.inputs.identify(path).checksum}
            for role, path in source.files.items()
        }
        return OpenDatabase(self, workspace, scoring, files, self.version)

    def keep_readable(self, workspace: Workspace, night: RelationalVersion) -> None:
        readable_night(workspace, self.version, night)

    def truth(self, workspace: Workspace, source: DatabaseSource) -> tuple[Truth, list[str]]:
        from graphmill.families.relational.realized import read_truth

        return read_truth(workspace, self.version, source)

    @property
    def question(self) -> str:
        is_yes_or_no = set(map(str, self.classes)) == {"False", "True"}
        return in_words(options_of(self.version), self.facts["database"]["schema"], is_yes_or_no)

    @property
    def data_end(self) -> int | None:
        database = self.facts["database"]
        is_timed = any(table["timed"] for table in database["tables"].values())
        return database["end"] if is_timed else None

    @property
    def column_cells(self) -> dict[str, int]:
        schema, rows = self.facts["database"]["schema"], self.facts["dataset"]["tables"]
        return {f"{x}.{column}": rows[x] for x in schema for column in schema[x]["kinds"]}
