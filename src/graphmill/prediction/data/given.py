"""Finding the data that a user gives a trained model, to be read as its training data was."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphmill.ingest.database.source import DatabaseSource, locate_database, spelling_in
from graphmill.ingest.fetching.local import as_local, with_local_files
from graphmill.ingest.pairs.source import LinkOptions, LinkSource, locate_pairs
from graphmill.ingest.source import NodeSource, ReadOptions, locate
from graphmill.ingest.sources.in_memory import ANY_TABLES, PAIRS
from graphmill.model_facts import LinkVersion, is_kge, is_link_model, is_relational
from graphmill.prediction.database_outputs import options_of
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note
from graphmill.store.registry import reference
from graphmill.store.store import Store
from graphmill.store.version_facts import Version

Source = NodeSource | DatabaseSource | LinkSource
_COMPANIONS = {role: role for role in ("nodes", "users", "items", "schema")} | {"x": "features"}
"""Each file that may lie beside the pairs has an option that names it."""


def _nodes(
    store: Store, version: Version, data: str | Path | None, read: ReadOptions
) -> NodeSource:
    """Locate a graph, to be read as the training data was wherever `read` does not say otherwise."""
    read = with_local_files(store, read)
    own = {name: each for name, each in vars(read).items() if each != getattr(ReadOptions, name)}
    # The model names its own columns, and scoring needs no split.
    columns = "feature_columns", "ignore_columns", "text_columns", "fixed_columns"
    unused = dict.fromkeys((*columns, "valid_from", "test_from"))
    return locate(
        data, ReadOptions(**version.facts["given"]["read"] | unused | own), labelled=False
    )


def _pairs(version: LinkVersion, data: str | Path, read: ReadOptions) -> LinkSource:
    """Locate pairs. A table of users or items that does not lie beside them is found where it was."""
    spelling = spelling_in(read, f"{reference(version)} reads pairs")
    options, shape = (
        LinkOptions(**version.facts["given"]["read"] | spelling),
        version.facts["shape"],
    )
    options = replace(options, valid_from=None, test_from=None)  # other pairs may not reach them
    if shape["shared"] and not shape["timed"]:  # other pairs might suggest another direction
        options = replace(options, directed=shape["directed"])
    found, lacking = locate_pairs(data, options).files, dict[str, Any]()
    for role, file in version.facts["data"].items():
        if role in _COMPANIONS and role not in found and Path(file["path"]).exists():
            lacking[_COMPANIONS[role]] = Path(file["path"])
            note(f"--data has no {_COMPANIONS[role]}, so {file['path']} is read, as in training.")
    return locate_pairs(data, replace(options, **lacking))


@contextmanager
def given_source(
    store: Store, version: Version, data: Any, read: ReadOptions | None
) -> Iterator[Source | None]:
    """Yield the files that `data` and `read` name, or None if they name none."""
    read = read or ReadOptions()
    if data is None and read == ReadOptions():
        yield None
    elif is_kge(version):
        raise InputError(
            f"{reference(version)} knows only the entities that it was trained on. Leave out --data."
        )
    elif is_relational(version):
        spelling = spelling_in(read, f"{reference(version)} reads a database")
        options, tables = options_of(version), version.facts["database"]["schema"]
        with as_local(store, data, ANY_TABLES, tables) as folder:
            yield locate_database(folder, replace(options, **spelling)) if folder else None
    elif is_link_model(version):
        with as_local(store, data, PAIRS) as files:
            yield _pairs(version, files, read) if files else None
    else:
        with as_local(store, data) as files:
            yield _nodes(store, version, files, read)
