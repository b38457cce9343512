"""Finds all that a version needs to answer in batch and live, and packs it into one file."""

import os
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from graphmill.prediction.choice import Choice
from graphmill.prediction.family import Workspace
from graphmill.prediction.opening import open_model
from graphmill.runtime.addresses import shown
from graphmill.store.artifacts import Facts, open_artifact
from graphmill.store.packs import paths_in, write_pack
from graphmill.store.registry import reference
from graphmill.tables.writing.bucket_outputs import delivering


def _places(facts: Any) -> list[str]:
    """Return the folders of the sender's that a version's facts may name."""
    paths, read = paths_in(facts), facts.get("given", {}).get("read", {})
    paths += [
        x for x in read.values() if isinstance(x, str) and os.path.isabs(x) and os.path.exists(x)
    ]
    return [os.path.dirname(each) for each in paths]


def pack(workspace: Workspace, choice: Choice, out: Path, accept_changes: bool) -> Facts:
    """Open the model as a service would, and pack whatever that reads from the store."""
    store = replace(workspace.store, opened=[choice.version.path, choice.night.path])
    opened = open_model(replace(workspace, store=store), choice, None, accept_changes)
    opened.live()
    data, facts = choice.version if opened.has_own_data else choice.night, choice.version.facts
    used = [*(store.opened or ()), *(each.path for each in opened.artifacts)]
    unused = [choice.night.path] if data != choice.night else []
    found = [x for path in dict.fromkeys(used) if path not in unused and (x := open_artifact(path))]
    files = [os.path.basename(each["path"]) for each in data.facts["data"].values()]
    contents = {
        "model": reference(choice.version),
        "name": facts["name"],
        "version": facts["version"],
        "question": opened.model.question,
        "data_of": data.facts["version"],
        "holds": {"files": files, "read": data.facts["created"], **data.facts["dataset"]},
        "graphmill": metadata.version("graphmill"),
    }
    places = [
        str(store.root),
        str(Path.home()),
        *(x for each in found for x in _places(each.facts)),
    ]
    with delivering(workspace.store, out, []) as file:
        write_pack(file, [each.path for each in found], contents, places)
        return contents | {"out": shown(out), "bytes": file.stat().st_size}
