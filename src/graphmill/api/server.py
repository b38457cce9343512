"""Binds the port, opens the models, and serves HTTP until it is stopped. A thread follows promotions."""

import gc
import signal
import socket
import sys
import threading
from collections.abc import Sequence
from contextlib import closing, suppress

import uvicorn

from graphmill.api.limits import Service
from graphmill.api.routes import application
from graphmill.api.served import Overrides, ServedModels
from graphmill.runtime.errors import InputError
from graphmill.runtime.resources import Resources

SWITCH_SECONDS = 0.0005
"""While a new version is opened, a request waits this long at most for its turn at the interpreter."""


def _bound(service: Service) -> socket.socket:
    """Take the port at once, so that a busy one is an error before any model is opened."""
    family = socket.AF_INET6 if ":" in service.host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((service.host, service.port))
    except OSError as error:
        listener.close()
        raise InputError(
            f"{service.host}:{service.port}: {error.strerror}. Pass another --port or --host."
        ) from None
    return listener


def serve(named: Sequence[str], service: Service, resources: Resources, given: Overrides) -> None:
    """Serve the named models, and print their address once requests are taken."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        _bound(service) as listener,
        closing(ServedModels(named, resources, service.body_bytes, given)) as models,
        suppress(KeyboardInterrupt),
    ):
        config = uvicorn.Config(
            application(models, service),
            log_level="warning",
            access_log=False,
            lifespan="off",
            ws="none",
            server_header=False,
            timeout_keep_alive=75,
        )
        gc.freeze()  # a search of the libraries' objects for garbage would hold up every request
        sys.setswitchinterval(SWITCH_SECONDS)
        threading.Thread(target=models.follow, daemon=True).start()
        listener.listen(config.backlog)
        host = f"[{service.host}]" if ":" in service.host else service.host
        address = f"http://{host}:{listener.getsockname()[1]}"
        versions = ", ".join(each.current.description for each in models.by_name.values())
        text = f"Serving {versions} at {address}. Its page is {address}/docs. Stop it with Ctrl-C."
        print(text, flush=True)
        uvicorn.Server(config).run([listener])
