"""Joining a Ray cluster for the length of a job."""

import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from graphmill.orchestration import QUIET
from graphmill.runtime.errors import InputError


def _require_answer(address: str) -> None:
    """Refuse an address that does not answer, which Ray itself would try for many minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        socket.create_connection((parts.hostname or "", parts.port or 0), 5).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"--ray {address} does not answer ({error}). Give the head's HOST:PORT."
        ) from None


@contextmanager
def ray_runner(address: str | None, gpus: bool) -> Iterator[Any]:
    """Yield a task runner that spreads tasks over the cluster, or None if there is no cluster."""
    if not address:
        yield None
        return
    from prefect_ray import RayTaskRunner
    from prefect_ray.context import remote_options

    if address != "auto":
        _require_answer(address)
    options = {
        "log_to_driver": False,
        "logging_level": logging.ERROR,
        "runtime_env": {"env_vars": QUIET},
    }
    # Given "auto" as its own argument, the runner would start a cluster instead of finding one.
    runner: Any = RayTaskRunner(init_kwargs=options | {"address": address})
    with runner, remote_options(scheduling_strategy="SPREAD", num_gpus=int(gpus)):
        yield runner
