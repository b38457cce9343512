"""A trained model, as users hold it."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphmill.ingest.source import NodeSource, ReadOptions, locate
from graphmill.models.destination import destination
from graphmill.runtime.memory import READERS_BYTES, torch_bytes
from graphmill.runtime.resources import Resources, budget_of, store_folder
from graphmill.store.artifacts import Artifact
from graphmill.store.registry import find_version, reference
from graphmill.store.store import Store


class Model:
    """One version of a trained model. Get it from `load_model`."""

    def __init__(self, store: Store, version: Artifact) -> None:
        self._store, self._version = store, version

    def __repr__(self) -> str:
        return f"<Model {reference(self._version)}>"

    @property
    def name(self) -> str:
        return str(self._version["name"])

    @property
    def version(self) -> int:
        return int(self._version["version"])

    @property
    def path(self) -> Path:
        return self._version.path

    @property
    def metrics(self) -> dict[str, Any]:
        """By split, then by metric."""
        return dict(self._version["metrics"])

    @property
    def classes(self) -> list[Any]:
        return list(json.loads((self._version / "classes.json").read_bytes()))

    def predict(
        self,
        out: str | Path,
        *,
        data: str | Path | None = None,
        probabilities: bool = False,
        read: ReadOptions | None = None,
        resources: Resources | None = None,
    ) -> int:
        """Write id, prediction and confidence for each node of `data`, or of the graph trained on.

        Returns the number of rows.
        """
        return self._write(
            out, data, read, resources, embeddings=False, probabilities=probabilities
        )

    def export(
        self,
        out: str | Path,
        *,
        data: str | Path | None = None,
        read: ReadOptions | None = None,
        resources: Resources | None = None,
    ) -> int:
        """Write id and embedding, the last hidden layer, for each node. Returns the number of rows."""
        return self._write(out, data, read, resources, embeddings=True, probabilities=False)

    def _source(self, data: str | Path | None, read: ReadOptions) -> NodeSource | None:
        """New data is read as the training data was, wherever `read` does not say otherwise."""
        if data is None and read == ReadOptions():
            return None
        trained = self._version["read"]
        read = replace(
            read,
            id_column=read.id_column or trained["id_column"],
            label_column=read.label_column or trained["label_column"],
            directed=read.directed or trained["directed"],
        )
        return locate(data, read, labelled=False)

    def _write(
        self,
        out: str | Path,
        data: str | Path | None,
        read: ReadOptions | None,
        resources: Resources | None,
        embeddings: bool,
        probabilities: bool,
    ) -> int:
        resources, source = resources or Resources(), self._source(data, read or ReadOptions())
        path = destination(out, "--out", (".parquet", ".csv"), source)
        store = Store(store_folder(resources.store)) if resources.store else self._store
        budget = budget_of(resources, READERS_BYTES + torch_bytes())

        from graphmill.models.node_outputs import (
            embedding_columns,
            node_outputs,
            prediction_columns,
        )
        from graphmill.models.result_file import write_results

        ids, chunks = node_outputs(store, self._version, source, budget, embeddings)
        classes = self.classes
        columns = (
            embedding_columns(chunk)
            if embeddings
            else prediction_columns(chunk, classes, probabilities)
            for chunk in chunks
        )
        write_results(path, ids, columns, reference(self._version))
        return int(ids["nodes"])


def load_model(model: str | Path, store: str | Path | None = None) -> Model:
    """Open `name` (its promoted version), `name@3`, or a model's folder."""
    home = Store(store_folder(store))
    version = find_version(home, model)
    if store is None and version.path.parent.parent.name == "models":
        home = Store(version.path.parents[2])
    return Model(home, version)
