"""`graphmill monitor`: scores a model's ledger by newer data, and rewrites the model's page."""

from pathlib import Path
from typing import Any

from graphmill.ingest.source import ReadOptions
from graphmill.monitoring.findings import findings_in
from graphmill.monitoring.pages import write_pages
from graphmill.prediction.choice import choose, refuse_broken
from graphmill.prediction.family import Workspace, trained_model
from graphmill.runtime.errors import InputError, public
from graphmill.runtime.resources import Resources, budget_of
from graphmill.store.ledger import Ledger
from graphmill.store.packs import is_pack
from graphmill.store.registry import newest_first, reference
from graphmill.store.store import Store
from graphmill.tables.fetching.local import fetching


@public
@fetching()
def monitor(
    model: str | Path,
    data: Any = None,
    *,
    accept_changes: bool = False,
    read: ReadOptions | None = None,
    resources: Resources | None = None,
) -> dict[str, Any]:
    """Score the predictions that a model has written, as far as their labels are known.

    Args:
        model: A model's name. The predictions of all its versions are scored.
        data: Newer data, as a path or as frames. Without it, the scores so far are returned.
        accept_changes: Use the data even though it looks broken.
        read: How to read the files, where their usual names and forms do not say.
        resources: The store and the memory budget.
    """
    if is_pack(model):
        raise InputError(f"{model} is a packed model, which keeps no ledger. Name one in a store.")
    limits = resources or Resources()
    store = Store.named(limits.store, limits.remote, shares=True)
    name = choose(store, model).version.facts["name"]
    choice, ledger = choose(store, name), Ledger(store, name)
    night = trained_model(choice.night)
    if not night.is_monitored:
        raise night.lacks("monitor")
    workspace = Workspace(store, budget_of(limits, night.library_bytes))
    with store.running():
        if data is None:
            ledger.refresh()
        else:
            from graphmill.monitoring.scoring import score_ledger

            with night.locate(store, data, read or ReadOptions(), labelled=True) as source:
                truth, faults = night.truth(workspace, source)
                refuse_broken(() if accept_changes else faults)
                score_ledger(ledger, truth, next(newest_first(store, name)).facts["version"])
        page = write_pages(store, name)
    return {"model": reference(choice.version), **findings_in(ledger), "page_path": str(page)}
