"""Delivering a job's logs and events to Prefect's server, in bounded time.

Prefect queues them for background workers. As Python exits it waits for those workers with no time
limit, so a job must not end with anything queued for a server that is gone.
"""

import asyncio
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from uuid import UUID

import httpx
from prefect._internal.concurrency.services import QueueService
from prefect._internal.concurrency.threads import get_global_loop
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import TaskRunFilter
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker

from graphmill.orchestration.runs.server_link import ServerLink
from graphmill.runtime.progress import note

RECORDING_SECONDS = 30
PAGE = 200


def _drain() -> None:
    APILogWorker.drain_all()
    EventsWorker.drain_all()


async def _cancel_workers() -> None:
    """Prefect has no call that stops its workers without sending what they hold."""

    def is_worker(task: "asyncio.Task[object]") -> bool:
        return getattr(task.get_coro(), "cr_code", None) is QueueService._run.__code__

    # A cancelled worker tries to close its connection, and that may need cancelling too.
    while workers := list(filter(is_worker, asyncio.all_tasks())):
        for task in workers:
            task.cancel()
        await asyncio.wait(workers, timeout=0.2)


def flush_to_server(link: ServerLink) -> None:
    """Send what is queued, and drop it if the server is away or takes too long."""
    deadline = time.monotonic() + RECORDING_SECONDS
    # Prefect would not wait in a thread that runs an event loop, as a notebook's does.
    sender = threading.Thread(target=_drain, daemon=True)
    sender.start()
    try:
        while sender.is_alive() and not link.is_away() and time.monotonic() < deadline:
            sender.join(0.1)
    finally:
        if link.is_away() or sender.is_alive():
            link.give_up()
            if loop := get_global_loop().loop:
                with suppress(TimeoutError):
                    asyncio.run_coroutine_threadsafe(_cancel_workers(), loop).result(5)


def wait_until_recorded(client: SyncPrefectClient, link: ServerLink, runs: Sequence[UUID]) -> None:
    """Wait for a server that is about to be stopped. It gets task runs as events, and saves them later."""
    waiting, deadline = set(runs), time.monotonic() + RECORDING_SECONDS
    try:
        while waiting and time.monotonic() < deadline:
            wanted = TaskRunFilter.model_validate({"id": {"any_": list(waiting)[:PAGE]}})
            found = client.read_task_runs(task_run_filter=wanted)
            waiting -= {run.id for run in found if run.state and run.state.is_final()}
            time.sleep(0.05 if waiting else 0)
    except httpx.HTTPError:
        return link.give_up()
    if waiting:
        note(
            f"Prefect has not recorded {len(waiting)} task runs. The job's results are not affected."
        )
