"""Runs job files as Prefect deployments, on their schedules or when they are started in the UI."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable
from contextlib import suppress

import psutil
from prefect import get_client
from prefect.runner import Runner
from prefect.settings import PREFECT_API_URL, temporary_settings

from graphmill.orchestration.deployments import Deployment
from graphmill.orchestration.runs.delivery import flush_to_server
from graphmill.orchestration.runs.guard import SERVED_BY, close_dead_runs
from graphmill.orchestration.runs.server_link import REQUEST_ERRORS, in_background, linked
from graphmill.orchestration.server import StoreServer
from graphmill.store.store import Store

POLL_SECONDS = 2
STOPPING_SECONDS = 40
"""Prefect gives a cancelled run 30 seconds to end."""


async def _abandon_runs() -> None:
    """Kill every child process and cancel the runner, which would go on asking the server for minutes."""
    logging.disable(logging.CRITICAL)  # each request that is cut short would print a traceback
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            child.kill()
    while others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        await asyncio.wait(others, timeout=0.2)


def serve_jobs(
    store: Store, jobs: list[Deployment], server: StoreServer, ready: Callable[[], None]
) -> None:
    """Set $PREFECT_API_URL, and deploy and run the jobs until the server stops or a signal cancels them."""
    os.environ["PREFECT_API_URL"] = server.url
    with temporary_settings({PREFECT_API_URL: server.url}):
        _serve(store, jobs, ready, server.keep_alive)


def _serve(
    store: Store, jobs: list[Deployment], ready: Callable[[], None], alive: Callable[[], bool]
) -> None:
    close_dead_runs(store)
    os.environ[SERVED_BY] = str(os.getpid())
    runner = Runner(
        query_seconds=POLL_SECONDS, prefetch_seconds=POLL_SECONDS, limit=max(1, 2 * len(jobs))
    )
    for job in jobs:
        job.register(runner)

    def follow_files(done: threading.Event) -> None:
        while not done.wait(POLL_SECONDS):
            for job in jobs:
                with suppress(*REQUEST_ERRORS):
                    job.follow(runner, jobs)

    async def run(done: threading.Event) -> None:
        running, patience = asyncio.create_task(runner.start()), STOPPING_SECONDS
        try:
            await asyncio.sleep(0.1)
            ready()
            while not running.done():
                if not alive():
                    patience = 0
                    break
                await asyncio.sleep(0.5)
        finally:
            done.set()
            running.cancel()
            await asyncio.wait([running], timeout=patience)
            if not running.done():
                link.give_up()
                await _abandon_runs()

    with get_client(sync_client=True) as client, linked(client) as link:
        done = threading.Event()
        in_background(follow_files, done)
        try:
            asyncio.run(run(done))
        finally:
            done.set()
            flush_to_server(link)
