"""Starting a job with the least waiting. Importing this does not load Prefect, which takes a second."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from graphmill.jobs import steps
from graphmill.jobs.request import Arguments
from graphmill.orchestration.credentials import use_block
from graphmill.orchestration.runs.unchanged import finish_unchanged, try_cached
from graphmill.orchestration.server import early_server, serving_url
from graphmill.tables.fetching.local import fetching


def _named_server() -> str | None:
    """Return the server that Prefect's settings name. They can come from several files."""
    from prefect.settings import get_current_settings

    return get_current_settings().api.url


@fetching()
def start_job(
    engine: steps.AnyEngine,
    parameters: dict[str, Any],
    launch: Callable[[steps.AnyRequest], Any],
    tags: Sequence[str] = (),
    needs_flow: bool = False,
) -> Any:
    """Check a job, and return what `launch` does with it, unless its result is there already.

    With no server up, a job that is wholly cached starts none, unless the caller `needs_flow`.
    For any other job one is started at once, so that it loads while this process does.
    """
    start, given = time.time(), Arguments(**parameters)
    use_block(given.credentials, given.resources)
    request = steps.check(engine, given)
    store = request.job.store
    named = _named_server() if "prefect" in sys.modules else os.environ.get("PREFECT_API_URL")
    if named or serving_url(store):
        return launch(request)
    if not needs_flow:
        with store.running():
            found = try_cached(engine, request)
        if found and not _named_server():
            return finish_unchanged(engine, request, parameters, list(tags), found, start)
    with early_server(store):
        return launch(request)
