"""Opening the data that a version is to score. Broken data is refused here, for every command."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from graphmill.ingest.source import ReadOptions
from graphmill.prediction.choice import Choice, refuse_broken
from graphmill.prediction.family import OpenModel, Source, TrainedModel, Workspace, trained_model
from graphmill.runtime.errors import InputError, first_line
from graphmill.runtime.memory import Budget, BudgetError
from graphmill.runtime.progress import note
from graphmill.store.registry import reference
from graphmill.store.store import Store
from graphmill.store.version_facts import Version
from graphmill.tables.fetching.local import fetching

if TYPE_CHECKING:
    from graphmill.tables.writing.result_file import Columns


def given_source(
    store: Store, model: TrainedModel[Any], data: Any, read: ReadOptions | None
) -> AbstractContextManager[Source | None]:
    """Yield the files that `data` and `read` name, or None if they name none."""
    if data is None and read in (None, ReadOptions()):
        return nullcontext()
    return model.locate(store, data, read or ReadOptions())


def _open_stored(workspace: Workspace, choice: Choice) -> OpenModel[Any]:
    """Open the data of `choice.night`. If the version cannot score that, say so and open its own."""
    model, night = trained_model(choice.version), choice.night
    if model.scores_newer_data and night != model.version:
        data = f"its job's newest sound data, that of {reference(night)}"
        try:
            if not model.owns(night):
                raise InputError("that is another kind of data")
            opened = model.open(workspace, night)
        except BudgetError:
            raise
        except InputError as error:
            own = f"{model.name} scores the data that it was trained on."
            note(f"{own} It cannot score {data}: {first_line(error)}.")
        else:
            note(f"{model.name} scores {data}, from {night.facts['created']}.")
            opened.origin = reference(night)
            return opened
    if model.scores_newer_data and choice.remark:
        note(choice.remark)
    return model.open(workspace, model.version)


def open_model(
    workspace: Workspace,
    choice: Choice,
    source: Source | None = None,
    accept_changes: bool = False,
) -> OpenModel[Any]:
    """Ingest the files in `source` into the store and open them, or else open the data of `choice`."""
    if source is None:
        refuse_broken(() if accept_changes else choice.faults)
        return _open_stored(workspace, choice)
    opened = trained_model(choice.version).open_files(workspace, source)
    refuse_broken(() if accept_changes else opened.faults)
    place = os.path.commonpath([each.resolve() for each in source.files.values()])
    with fetching() as fetched:
        opened.origin = fetched.naming_origins(place)
    return opened


def embeddings_of(store: Store, version: Version, budget: Budget) -> Iterator["Columns"]:
    """Return the embeddings that a version gives its own data, under the user's ids."""
    return trained_model(version).open(Workspace(store, budget), version).embeddings()
