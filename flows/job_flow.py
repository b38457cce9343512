"""A flow that needs no set-up: calling it checks the job, then finds or starts a server."""

import time
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from prefect import Flow, get_client
from prefect.client.schemas.filters import TaskRunFilter
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from graphmill.flows.server import embedded_server, serving_url
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note
from graphmill.tasks.stage_task import task_runs

P = ParamSpec("P")
R = TypeVar("R")

RECORDING_SECONDS = 30
PAGE = 200


def flush_to_server() -> None:
    APILogWorker.drain_all()
    EventsWorker.drain_all()


def _require_answer(url: str) -> None:
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise InputError(
                f"Prefect's server at {url} does not answer ({error}). "
                "Start it, or unset PREFECT_API_URL to use an embedded one."
            )


def _wait_until_recorded(first: int) -> None:
    """Task runs reach the server as events, which would be lost if it stopped now."""
    flush_to_server()
    waiting, deadline = set(task_runs[first:]), time.monotonic() + RECORDING_SECONDS
    with get_client(sync_client=True) as client:
        while waiting and time.monotonic() < deadline:
            wanted = TaskRunFilter.model_validate({"id": {"any_": list(waiting)[:PAGE]}})
            runs = client.read_task_runs(task_run_filter=wanted)
            waiting -= {run.id for run in runs if run.state and run.state.is_final()}
            time.sleep(0.05 * bool(waiting))
    if waiting:
        note(
            f"Prefect has not recorded {len(waiting)} task runs. The job's results are not affected."
        )


class JobFlow(Flow[P, R]):
    check: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        own = {
            name: value
            for name, value in kwargs.items()
            if name not in ("return_state", "wait_for")
        }
        if FlowRunContext.get():
            return super().__call__(*args, **kwargs)
        store = self.check(*args, **own)[0].store
        if url := get_current_settings().api.url or serving_url(store):
            with temporary_settings({PREFECT_API_URL: url}):
                _require_answer(url)
                return super().__call__(*args, **kwargs)
        first = len(task_runs)
        with embedded_server(store) as url, temporary_settings({PREFECT_API_URL: url}):
            try:
                return super().__call__(*args, **kwargs)
            finally:
                _wait_until_recorded(first)


def job_flow(name: str, check: Callable[..., Any]) -> Callable[[Callable[P, R]], Flow[P, R]]:
    """`check` takes the flow's arguments, and returns a tuple that starts with the `Job`."""

    def decorate(function: Callable[P, R]) -> Flow[P, R]:
        flow = JobFlow(function, name=name, persist_result=False)
        flow.check = check
        return flow

    return decorate
