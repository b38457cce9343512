"""`graphmill api` checks its flags and starts the HTTP service."""

from graphmill.api.limits import TOKEN, Service, is_loopback
from graphmill.cli.flags import (
    NetworkFlag,
    ReadFlags,
    ResourceFlags,
    ServiceFlags,
    Switch,
    config_of,
)
from graphmill.engines.gnn.user_code import import_network
from graphmill.runtime.addresses import require_extra
from graphmill.runtime.errors import InputError
from graphmill.runtime.resources import Resources


def api(
    *models: str,
    data: str | None = None,
    accept_changes: Switch = False,
    network: NetworkFlag = None,
    read: ReadFlags = None,
    service: ServiceFlags = None,
    resources: ResourceFlags = None,
) -> None:
    """Answer predict, recommend, query, similar and explain over HTTP.

    Args:
        models: Each is a name, which follows promotions and new data, or name@3 or a model's folder.
        data: Newer data for one model to score. Default: the model's stored data.
        accept_changes: Score the data even though it looks broken.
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
    from graphmill.api.served import Overrides
    from graphmill.api.server import serve

    code = None if network is None else import_network(network)
    given = Overrides(code, data, config_of(read), accept_changes)
    serve(models, service, config_of(resources) or Resources(), given)
