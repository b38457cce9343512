"""Explaining one prediction of whichever kind of model."""

from pathlib import Path

from graphmill.ingest.database.source import role_of_table
from graphmill.model_facts import as_node_model, is_relational, predicts_labels
from graphmill.prediction.data.rereading import is_unchanged
from graphmill.prediction.data.scored import Scored
from graphmill.runtime.errors import InputError
from graphmill.store.artifacts import Facts
from graphmill.store.registry import reference
from graphmill.store.version_facts import Version


def check_explainable(version: Version, time: object) -> None:
    if not predicts_labels(version):
        raise InputError(
            f"{reference(version)} predicts links, and explain is for models of nodes and of "
            "databases. Use similar, to see what it takes to be alike."
        )
    if time is not None and not is_relational(version):
        raise InputError(f"--time is for a model of a database, and {reference(version)} is none.")


def explain_scored(scored: Scored, name: str, time: object, top: int) -> Facts:
    store, version = scored.store, scored.version
    if not is_relational(version):
        from graphmill.prediction.explain.of_nodes import explain_node

        return explain_node(scored.opened, as_node_model(version), name, top)
    from graphmill.prediction.explain.of_databases import explain_entity

    tables = {
        table: Path(file["path"])
        for table in version.facts["database"]["schema"]
        if (file := scored.files.get(role_of_table(table))) and is_unchanged(store, file)
    }
    return explain_entity(
        store, scored.opened, tables, name, None if time is None else str(time), top
    )
