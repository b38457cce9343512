"""Making sure that a run ends, and shows as ended, however its process does.

A running job holds a lock on `runs/ID` in its store. A lock that nobody holds marks a run whose
process died. It is closed by a shell that waits for just that or, after a power cut, by the next job.
A run whose server died is closed likewise: its lock file stays, as `ID.completed` if the job succeeded.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import UUID

import psutil
from filelock import FileLock, Timeout
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Completed, Crashed

from graphmill.orchestration.runs.server_link import (
    REQUEST_ERRORS,
    in_background,
    is_outage,
    request_to_stop,
)
from graphmill.store.ownership import RUN_NAME, entries, is_lock_file
from graphmill.store.store import Store

Ending = Callable[..., State[Any]]

SERVED_BY = "GRAPHMILL_SERVED_BY"
"""The variable in which `graphmill serve` tells its runs its process id."""
POLL_SECONDS = 2.0
OPEN = {"state": {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}}
_guarded: set[UUID] = set()


def close_run(client: SyncPrefectClient, run_id: UUID, ending: Ending = Crashed) -> None:
    """End a run that no process is working on, and its task runs."""
    state, message = client.read_flow_run(run_id).state, "Its process has ended."
    if state and (state.is_cancelling() or state.is_cancelled()):
        ending = Cancelled
    if not (state and state.is_final()) or (ending is Cancelled) != state.is_cancelled():
        client.set_flow_run_state(run_id, ending(message=message), force=True)
    for task in client.read_task_runs(
        flow_run_filter=FlowRunFilter.model_validate({"id": {"any_": [run_id]}}),
        task_run_filter=TaskRunFilter.model_validate(OPEN),
    ):
        client.set_task_run_state(task.id, ending(message=message), force=True)


def close_dead_runs(store: Store) -> None:
    """Close the runs whose process has died. A run that this server does not know is left alone."""
    for mark in filter(is_lock_file, entries(store.root / "runs", RUN_NAME)):
        with suppress(Timeout, *REQUEST_ERRORS):
            with FileLock(mark, timeout=0), get_client(sync_client=True) as client:
                close_run(client, UUID(mark.stem), Completed if mark.suffix else Crashed)
            mark.unlink(missing_ok=True)


def _watch(run: FlowRun, done: threading.Event) -> None:
    """Interrupt this process if its run is cancelled. Kill it if the `serve` that started it has gone."""
    while not done.wait(POLL_SECONDS):
        if run.deployment_id:
            above = [str(each.pid) for each in psutil.Process().parents()]
            if SERVED_BY in os.environ and os.environ[SERVED_BY] not in above:
                os.kill(os.getpid(), signal.SIGKILL)
            continue
        with suppress(*REQUEST_ERRORS), get_client(sync_client=True) as client:
            state = client.read_flow_run(run.id).state
            if state and state.is_cancelling() and not done.is_set():
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
                return


def _start_watchdog(store: Store) -> "subprocess.Popen[bytes]":
    """Start a process that closes dead runs. It has its own streams, since Prefect waits for ours."""
    closer = [sys.executable, "-P", "-m", "graphmill.orchestration.runs.guard", str(store.root)]
    url = get_current_settings().api.url or ""
    return subprocess.Popen(
        ["/bin/sh", "-c", 'read -r _ || exec "$@"', "sh", *closer],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PREFECT_API_URL": url, "PREFECT_CLIENT_MAX_RETRIES": "0"},
        start_new_session=True,
    )


@contextmanager
def guarded(
    store: Store, run: FlowRun, succeeded: Callable[[], bool] = lambda: False
) -> Iterator[None]:
    """Guard a run. `succeeded` tells whether its job has a result, even if Prefect then fails."""
    if run.id in _guarded:
        yield
        return
    close_dead_runs(store)
    mark, done = store.folder("runs") / str(run.id), threading.Event()
    with FileLock(mark):
        watchdog = _start_watchdog(store)
        _guarded.add(run.id)
        if threading.current_thread() is threading.main_thread():
            in_background(_watch, run, done)
        recorded = True
        try:
            yield
        except BaseException as error:
            recorded = not is_outage(error)
            if isinstance(request_to_stop(error), KeyboardInterrupt):
                recorded = False
                with suppress(*REQUEST_ERRORS), get_client(sync_client=True) as client:
                    close_run(client, run.id, Cancelled)
                    recorded = True
            raise
        finally:
            done.set()
            _guarded.remove(run.id)
            if recorded:
                mark.unlink(missing_ok=True)
            elif succeeded():
                mark.rename(mark.with_suffix(".completed"))
            watchdog.communicate(b"\n")


if __name__ == "__main__":
    time.sleep(1)  # the run's last task events may still be on their way into the database
    close_dead_runs(Store(Path(sys.argv[1])))
