"""Turning a stage into a Prefect task.

The store decides what is cached, under its own lock and after checking the manifest, and the task
reports a hit as the state `Cached`. Prefect's result cache is off: it could disagree with the store.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.context import TaskRunContext
from prefect.futures import wait
from prefect.states import Completed

from graphmill.runtime.memory import Budget
from graphmill.store.artifacts import Artifact
from graphmill.store.store import Stage, Store


class Outcome(Protocol):
    @property
    def cached(self) -> bool: ...


P = ParamSpec("P")
R = TypeVar("R", bound=Outcome)

task_runs: list[Any] = []
"""The ids of this process's task runs, so that it can wait until the server has recorded them."""


@dataclass(frozen=True)
class Job:
    store: Store
    budget: Budget


class CachedTask(Generic[P, R]):
    """Runs a function as a task named after it, which ends as `Cached` if its result says so."""

    def __init__(self, function: Callable[P, R]) -> None:
        @wraps(function)
        def body(*args: P.args, **kwargs: P.kwargs) -> State[R]:
            if context := TaskRunContext.get():
                task_runs.append(context.task_run.id)
            result = function(*args, **kwargs)
            return Completed(name="Cached" if result.cached else "Completed", data=result)

        name = function.__name__.replace("_", "-")
        self._task: Any = Task(
            body, name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False
        )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._task(*args, **kwargs, return_state=True).result()
        return result

    def map(self, workers: int, shared: tuple[Any, ...], items: Iterable[Any]) -> list[R]:
        """Call it with `shared` and each item, `workers` at a time. A failure starts no more."""
        futures: list[Any] = []
        try:
            for item in items:
                if len(futures) >= workers:
                    futures[-workers].result()
                futures.append(self._task.submit(*shared, item))
        finally:
            wait(futures)
        return [future.result() for future in futures]


def stage_task(
    describe: Callable[Concatenate[Job, P], Stage],
) -> CachedTask[Concatenate[Job, P], Artifact]:
    """A task that finds or builds the stage that `describe` returns."""

    @wraps(describe)
    def run(job: Job, /, *args: P.args, **kwargs: P.kwargs) -> Artifact:
        return job.store.run(describe(job, *args, **kwargs))

    return CachedTask(run)
