"""Reads a Prefect Secret block, and makes it this process's credentials. Importing this loads no Prefect."""

import json
from contextlib import suppress
from typing import Any

from graphmill.orchestration.server import serving_url
from graphmill.runtime.addresses import use_credentials
from graphmill.runtime.aws_settings import AWS_VARIABLES
from graphmill.runtime.errors import InputError
from graphmill.runtime.resources import Resources
from graphmill.store.store import Store
from graphmill.tables.fetching.pg_settings import PG_VARIABLES


def block_variables(name: str, resources: Resources) -> dict[str, str]:
    """Return the variables in a Secret block, on the named server or on that of `graphmill serve`."""
    import httpx
    from prefect.blocks.system import Secret
    from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

    if not (url := get_current_settings().api.url or serving_url(Store.named(resources.store))):
        raise InputError(
            f"--credentials {name} needs the Prefect server that holds that block. Set PREFECT_API_URL."
        )
    try:
        with temporary_settings({PREFECT_API_URL: url}):
            block: Any = Secret.load(name, _sync=True)  # type: ignore[call-arg]
    except (ValueError, httpx.HTTPError):
        cause = f"the server at {url} gives no Secret block {name!r}"
        raise InputError(f"--credentials: {cause}.") from None
    value = block.get()
    with suppress(ValueError, TypeError):
        value = json.loads(value)
    if not (isinstance(value, dict) and all(isinstance(each, str) for each in value.values())):
        raise InputError(
            f'--credentials: the block {name!r} must hold an object such as {{"PGPASSWORD": "..."}}.'
        )
    if unknown := sorted(value.keys() - {*AWS_VARIABLES, *PG_VARIABLES}):
        raise InputError(
            f"--credentials: the block {name!r} holds {', '.join(unknown)}, which graphmill cannot "
            "take from a block. Remove that from the block, and set it in the job's environment."
        )
    return value


def use_block(name: str | None, resources: Resources | None) -> None:
    """Use the credentials in the block with this name for the job that starts now, or none."""
    use_credentials(block_variables(name, resources or Resources()) if name else {})
