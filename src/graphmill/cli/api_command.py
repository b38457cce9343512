"""`graphmill api`: models that stay open, and answer over HTTP."""

import sys
from typing import TYPE_CHECKING

from graphmill.api.limits import TOKEN, Service, is_loopback
from graphmill.cli.flags import ReadFlags, ResourceFlags, Switch, config_of, flags_of
from graphmill.cli.output import say
from graphmill.engines.gnn.user_code import import_network
from graphmill.runtime.addresses import require_extra
from graphmill.runtime.errors import InputError
from graphmill.runtime.resources import Resources

if TYPE_CHECKING:
    ServiceFlags = Service | None
else:
    ServiceFlags = flags_of(Service)


def api(
    *models: str,
    data: str | None = None,
    accept_changes: Switch = False,
    network: str | None = None,
    read: ReadFlags = None,
    service: ServiceFlags = None,
    resources: ResourceFlags = None,
) -> None:
    """Answer predict, recommend, query, similar and explain over HTTP.

    Args:
        models: Each is a name, which follows promotions and new data, or name@3 or a model's folder.
        data: Newer data for one model to score. Default: the model's stored data.
        accept_changes: Score the data even though it looks broken.
        network: The class of a model of your own network, as package.module:Class.
    """
    service = config_of(service) or Service()
    if not models:
        raise InputError("Name at least one model, as in `graphmill api papers`.")
    if data and len(models) > 1:
        raise InputError("--data is for one model. Name only that one.")
    if not (is_loopback(service.host) or service.token):
        raise InputError(
            f"--host {service.host} can be reached from other machines, so it needs a token. Set {TOKEN}."
        )
    require_extra("httptools", "api", "`graphmill api`")
    from graphmill.api.served import Given
    from graphmill.api.server import serve

    def ready(address: str, versions: list[str]) -> None:
        say(
            f"Serving {', '.join(versions)} at {address}. Its page is {address}/docs. Stop it with Ctrl-C."
        )
        sys.stdout.flush()

    code = None if network is None else import_network(network)
    given = Given(data, config_of(read), accept_changes)
    serve(models, service, config_of(resources) or Resources(), code, given, ready)
