"""Reading a night's files as another version needs them, and keeping the result.

A night's stored graph was encoded for that night's version. Once another has read the same files in its
own way, it no longer needs them, and the next export may overwrite them.
"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphmill.ingest.database.source import DatabaseSource
from graphmill.ingest.dataset import Dataset
from graphmill.ingest.source import NodeSource, ReadOptions
from graphmill.model_facts import (
    NodeVersion,
    RelationalVersion,
    as_node_model,
    as_relational,
    is_node_model,
    is_relational,
)
from graphmill.prediction.database_outputs import (
    OpenDatabase,
    open_database,
    options_of,
    reads_snapshot_of,
)
from graphmill.runtime.devices import Gpu
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.store.artifacts import Artifact, Draft, Facts
from graphmill.store.inventory import REREADING
from graphmill.store.registry import reference
from graphmill.store.store import Stage, Store
from graphmill.store.version_facts import Version

if TYPE_CHECKING:
    from graphmill.prediction.node_outputs import Scoring

_RECORD = "record"


def _names(parts: dict[str, Artifact[Any]]) -> dict[str, str]:
    return {role: each.path.name for role, each in parts.items()}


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
    scoring = scoring_beside(store, version, night, source, budget)
    dataset = scoring.dataset
    assert dataset
    if dataset.matrix:  # the features lie in the user's own file, and so need a copy
        return {"parts": _names(laid_out(scoring).graph)}
    # The record is whole only with its own parts, of which further features may have replaced one.
    recorded = {f"{_RECORD}/{x}": name for x, name in dataset.record.facts["parts"].items()}
    return {"parts": _names(dataset.parts | {_RECORD: dataset.record}) | recorded}


def _database(store: Store, version: Version, night: Version, budget: Budget) -> Facts:
    files, options = _files_of(store, night), options_of(as_relational(night))
    source = DatabaseSource(night.facts["name"], next(iter(files.values())).parent, files, options)
    opened = open_database(store, as_relational(version), source, budget, None)
    return {"parts": _names(opened.snapshot.parts | {"ids": opened.ids}), "database": opened.facts}


def _reread(store: Store, version: Version, night: Version, budget: Budget) -> Artifact[Any]:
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


def _holder(store: Store, version: Version, night: Version, budget: Budget) -> Artifact[Any]:
    """Return what names the data of `night` in a form that `version` reads."""
    if is_relational(version):
        fits = night == version or reads_snapshot_of(version, as_relational(night))
    else:
        from graphmill.prediction.node_outputs import reads_graph_of

        fits = reads_graph_of(as_node_model(version), as_node_model(night))
    return night if fits else _reread(store, version, night, budget)


def keep_readable(store: Store, version: Version, night: Version, budget: Budget) -> None:
    """Make sure that a version can score the data of `night` even once its files are gone."""
    if any(is_kind(version) and is_kind(night) for is_kind in (is_node_model, is_relational)):
        _holder(store, version, night, budget)


def database_of_night(
    store: Store, version: RelationalVersion, night: Version, budget: Budget, gpu: Gpu | None
) -> OpenDatabase:
    if (holder := _holder(store, version, night, budget)) == night:
        return open_database(store, version, None, budget, gpu, holder)
    return open_database(store, holder, None, budget, gpu)


def graph_of_night(
    store: Store, version: NodeVersion, night: Version, budget: Budget, gpu: Gpu | None
) -> "Scoring":
    from graphmill.prediction.node_outputs import scoring_dataset, scoring_stored

    holder = _holder(store, version, night, budget)
    if _RECORD not in (names := holder.facts["graph"]):
        return scoring_stored(store, version, holder, budget, gpu)
    parts = {x: store.require(name) for x, name in names.items() if not x.startswith(_RECORD)}
    return scoring_dataset(
        store, version, Dataset(parts, store.require(names[_RECORD]), None), budget, gpu
    )
