"""Running a stage's function as a Prefect task. It is imported only once a job runs.

The store decides what is cached, under its own lock and after checking the manifest, and the task
reports a hit as the state `Cached`. Prefect's result cache is off: it could disagree with the store.
"""

import errno
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from typing import Any

import httpx
from prefect import Task, get_run_logger
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.context import TaskRunContext
from prefect.events import emit_event
from prefect.futures import wait
from prefect.states import Cancelled, Completed

from graphmill.orchestration.runs.labels import describe_stage, task_label
from graphmill.orchestration.runs.server_link import (
    current_link,
    if_server_answers,
    request_to_stop,
)
from graphmill.runtime.errors import ChangedInputError
from graphmill.store.artifacts import Facts
from graphmill.tasks.stage_task import TaskRunner, artifact_of

RETRY_SECONDS = [2.0, 15.0, 60.0]
PASSING = {errno.EAGAIN, errno.EBUSY, errno.ESTALE, errno.ETIMEDOUT, errno.ENOLCK}
"""A shared file system gives these errors when it is briefly away."""

task_runs: list[Any] = []
"""The ids of this process's task runs, so that it can wait until the server has recorded them."""
_stops: list[BaseException] = []
_ENDINGS = tuple(f"Finished in state {each}" for each in ("Completed", "Cached", "Cancelled"))


def announce(event: str, name: str, details: Facts) -> None:
    resource = {"prefect.resource.id": f"graphmill.job.{name}", "prefect.resource.name": name}
    if_server_answers(lambda: emit_event(f"graphmill.{event}", resource, payload=details))


def _should_retry(task: Any, _: Any, state: Any) -> bool:
    """Retry a passing fault. After an input changes, retry only a stage that starts from the files."""
    if isinstance(state.data, ChangedInputError):
        return task.name in ("ingest", "index")
    return isinstance(state.data, OSError) and state.data.errno in PASSING


def _is_not_duplicate(record: logging.LogRecord) -> bool:
    """Drop Prefect's line on how one of our tasks ended, where the task has written its own."""
    ours = str(getattr(record, "task_run_id", "")) in map(str, task_runs[-100:])
    return not (ours and str(record.msg).startswith(_ENDINGS))


def _is_cancelled(stop: BaseException, context: TaskRunContext) -> bool:
    """Return whether the user stopped the run. A SIGTERM may also come from the system."""
    if isinstance(stop, KeyboardInterrupt):
        return True
    with suppress(httpx.HTTPError):
        client: Any = context.client
        run = context.task_run.flow_run_id
        state = client.read_flow_run(run).state if run else None
        return bool(state and (state.is_cancelling() or state.is_cancelled()))
    return False


@cache
def _task_of(function: Callable[..., Any]) -> Any:
    """Wrap a stage's function in a Prefect task of the same name, with retries and a log line."""
    name = function.__name__.replace("_", "-")

    @wraps(function)
    def body(*args: Any) -> State[Any]:
        context, log = TaskRunContext.get(), get_run_logger()
        assert context
        task_runs.append(context.task_run.id)
        logging.getLogger("prefect.task_runs").addFilter(_is_not_duplicate)
        try:
            result = function(*args)
        except BaseException as error:  # a stop may set off another error while the stage unwinds
            if not (stop := request_to_stop(error)):
                raise
            if link := current_link():
                link.hurry()
            if not _is_cancelled(stop, context):
                raise
            # Prefect would take the signal for a crash. `PrefectRunner` raises it again.
            _stops.append(stop)
            log.info("%s: cancelled", name)
            return Cancelled(message="The run was cancelled.")
        made = artifact_of(result)
        log.info("%s", describe_stage(name, made.cached, made.seconds))
        context.task_run.name = task_label(name, made.cached)
        return Completed(name="Cached" if made.cached else "Completed", data=result)

    return Task(
        body,
        name=name,
        task_run_name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_SECONDS),
        retry_delay_seconds=RETRY_SECONDS,
        retry_condition_fn=_should_retry,
    )


class PrefectRunner(TaskRunner):
    """Runs a job's tasks in its flow. Mapped ones go to the flow's threads.

    If the server is away, it calls the plain functions instead. A stage is safe to run twice.
    """

    def run(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        def as_task() -> Any:
            try:
                state = _task_of(function)(*args, return_state=True)
            finally:
                if _stops:
                    raise _stops.pop() from None
            return state.result()

        return if_server_answers(as_task) or function(*args)

    def run_all(self, function: Callable[..., Any], workers: int, calls: list[Any]) -> list[Any]:
        def as_tasks() -> list[Any]:
            futures: list[Any] = []
            try:
                for args in calls:
                    if len(futures) >= workers:
                        futures[-workers].result()
                    futures.append(_task_of(function).submit(*args))
            finally:
                wait(futures)
            return [future.result() for future in futures]

        return if_server_answers(as_tasks) or super().run_all(function, workers, calls)

    def announce(self, event: str, name: str, details: Facts) -> None:
        announce(event, name, details)
