"""Reading a night's files as another version needs them, and keeping the result.

A night's stored graph was encoded for that night's version. Once another has read the same files in its
own way, it no longer needs them, and the next export may overwrite them.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from graphmill.ingest.database.source import DatabaseSource
from graphmill.ingest.source import NodeSource, ReadOptions
from graphmill.model_facts import NodeVersion, as_node_model, as_relational, is_relational
from graphmill.prediction.database_outputs import open_database, options_of
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.store.artifacts import Artifact, Draft, Facts
from graphmill.store.inventory import REREADING
from graphmill.store.registry import reference
from graphmill.store.store import Stage, Store
from graphmill.store.version_facts import Version


def is_unchanged(store: Store, file: dict[str, str]) -> bool:
    """Return whether a file that a version records is still as it was."""
    path = Path(file["path"])
    return path.exists() and store.inputs.identify(path).checksum == file["xxh3"]


def _files_of(store: Store, night: Version) -> dict[str, Path]:
    for file in night.facts["data"].values():
        if not is_unchanged(store, file):
            raise InputError(f"it would have to read {file['path']}, which has changed since")
    return {role: Path(file["path"]) for role, file in night.facts["data"].items()}


def _graph(store: Store, version: NodeVersion, night: NodeVersion, budget: Budget) -> Facts:
    from graphmill.prediction.node_outputs import laid_out, scoring_beside

    files, options = _files_of(store, night), ReadOptions(**night.facts["given"]["read"])
    source = NodeSource(night.facts["name"], files, options)
    if "nodes" not in files:
        is_ogb = files["edge_index"].name in ("data.npz", "edge.csv.gz")
        source = replace(source, form="ogb" if is_ogb else "arrays")
    graph = laid_out(scoring_beside(store, version, night, source, budget)).graph
    return {"parts": {role: each.path.name for role, each in graph.items()}}


def _database(store: Store, version: Version, night: Version, budget: Budget) -> Facts:
    files, options = _files_of(store, night), options_of(as_relational(night))
    source = DatabaseSource(night.facts["name"], next(iter(files.values())).parent, files, options)
    opened = open_database(store, as_relational(version), source, budget, None)
    parts = opened.snapshot.parts | {"ids": opened.ids}
    return {"parts": {role: x.path.name for role, x in parts.items()}, "database": opened.facts}


def reread(store: Store, version: Version, night: Version, budget: Budget) -> Artifact[Any]:
    """Return a model of nodes or of a database, with the data of `night` in place of its own."""

    def build(_: Draft) -> Any:
        if is_relational(version):
            facts = _database(store, version, night, budget)
        else:
            facts = _graph(store, as_node_model(version), as_node_model(night), budget)
        return facts | {"model": reference(version), "night": reference(night)}

    read = store.run(Stage(REREADING, 1, [version, night], None, build)).facts
    facts = dict(version.facts) | {"graph": read["parts"], "data": night.facts["data"]}
    if "database" in read:
        facts["database"] = read["database"]
    return Artifact(version.stage, version.key, version.path, facts)
