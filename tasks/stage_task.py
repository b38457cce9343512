"""Turning a stage into a Prefect task.

The store decides what is cached, under its own lock and after checking the manifest, and the task
reports a hit as the state `Cached`. Prefect's result cache is off: it could disagree with the store.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.context import TaskRunContext
from prefect.states import Completed, State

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


def cached_task(function: Callable[P, R]) -> Callable[P, R]:
    """Run `function` as a task named after it, which ends as `Cached` if its result says so."""
    name = function.__name__.replace("_", "-")

    @wraps(function)
    def body(*args: P.args, **kwargs: P.kwargs) -> State[R]:
        if context := TaskRunContext.get():
            task_runs.append(context.task_run.id)
        result = function(*args, **kwargs)
        return Completed(name="Cached" if result.cached else "Completed", data=result)

    runner: Any = task(
        body, name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False
    )

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        result: R = runner(*args, **kwargs, return_state=True).result()
        return result

    return call


def stage_task(
    describe: Callable[Concatenate[Job, P], Stage],
) -> Callable[Concatenate[Job, P], Artifact]:
    """A task that finds or builds the stage that `describe` returns."""

    @wraps(describe)
    def run(job: Job, *args: P.args, **kwargs: P.kwargs) -> Artifact:
        return job.store.run(describe(job, *args, **kwargs))

    return cached_task(run)
