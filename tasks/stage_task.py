"""Turning a stage into a task of the running job. The job chooses how its tasks are run."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, partial, wraps
from itertools import starmap
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from graphmill.ingest.dataset import Dataset
from graphmill.prediction.family import Workspace
from graphmill.runtime.devices import Gpu, Gpus
from graphmill.runtime.gpu_turns import turn_at
from graphmill.runtime.memory import (
    GPU_BYTES,
    PREFECT_BYTES,
    RAY_BYTES,
    WORKER_BYTES,
    Budget,
    torch_bytes,
)
from graphmill.runtime.threads import at_once
from graphmill.store.artifacts import Artifact, F, Facts
from graphmill.store.store import NotCachedError, Stage, Store
from graphmill.workers.placement import Call, WorkerPlacement

P = ParamSpec("P")
R = TypeVar("R", bound=Artifact | Dataset)  # what a task returns


@dataclass(frozen=True)
class Job:
    """Where a job keeps its artifacts, and what it may use."""

    store: Store
    budget: Budget
    on_ray: bool = False
    gpus: Gpus | None = None
    precision: str = "tf32"
    workers: int = 1
    """This many train together, or take ranges of rows. It is in no key, so a job can resume with others."""

    def gpu(self, remedy: str = Gpu.remedy) -> Gpu | None:
        """Return the freest GPU. `remedy` names the settings to lower if it runs out of memory."""
        return self.gpus.here(remedy) if self.gpus else None

    def workspace(self, spreads: bool = False) -> Workspace:
        """Return what a trained model may use if it is opened now, with the workers if it `spreads`."""
        return Workspace(self.store, self.budget, self.gpu(), self.spread() if spreads else None)

    def place(self, workers: int, remedy: str | None = None) -> WorkerPlacement:
        """Place workers. They get GPUs if there is a `remedy` for running out of their memory."""
        gpus = self.gpus.assign(workers, remedy) if self.gpus and remedy else ()
        own = PREFECT_BYTES + (RAY_BYTES if self.on_ray else 0)
        return WorkerPlacement(self.store, workers, self.on_ray, gpus, own, _as_tasks)

    def spread(self, remedy: str | None = None) -> WorkerPlacement | None:
        """Place the job's workers, or return None if its own process is to do the work."""
        return self.place(self.workers, remedy) if self.workers > 1 or self.on_ray else None

    def processes_for(self, workers: int) -> int:
        """Return the number of processes that these workers add. A lone one runs in the job's own."""
        return workers if workers > 1 or self.on_ray else 0

    def beside_workers(self, workers: int) -> Budget:
        """Return what is left of the budget once the workers' processes have loaded their libraries."""
        each = WORKER_BYTES + torch_bytes() + (GPU_BYTES if self.gpus else 0)
        return self.budget.holding(each * self.processes_for(workers))

    @property
    def before_torch(self) -> Budget:
        """Return the budget, with the memory set aside for torch added while torch is not loaded."""
        return self.budget.holding(0 if "torch" in sys.modules else -torch_bytes())

    @property
    def rounding(self) -> list[str]:
        """Return the precision for a trainer's key. No key has the device, so a job can go on on another."""
        return [] if self.precision == "tf32" else [self.precision]


class TaskRunner:
    """Runs each task as a plain call. Under a flow, a subclass makes a Prefect task of it."""

    def run(self, function: Callable[..., R], args: tuple[Any, ...]) -> R:
        return function(*args)

    def run_all(self, function: Callable[..., R], workers: int, calls: list[Any]) -> list[R]:
        if workers == 1 or len(calls) < 2:
            return list(starmap(function, calls))
        return at_once([partial(function, *args) for args in calls], workers)

    def announce(self, event: str, name: str, details: Facts) -> None:
        """Emit an event about the job with this name. Only a flow has anyone to tell."""


@dataclass(frozen=True)
class _Run:
    runner: TaskRunner
    stages: list[Artifact[Any]] = field(default_factory=list)


_run = ContextVar[_Run]("run")


@contextmanager
def recording(runner: TaskRunner | None = None) -> Iterator[list[Artifact[Any]]]:
    """Give the tasks to `runner`, or else call them plainly, and collect their artifacts."""
    token = _run.set(_Run(runner or TaskRunner()))
    try:
        yield _run.get().stages
    finally:
        _run.reset(token)


def announce(event: str, name: str, details: Facts) -> None:
    _run.get().runner.announce(event, name, details)


def stages_so_far() -> list[Artifact[Any]]:
    """Return the artifacts of the stages that the running job has finished, in their order."""
    return list(_run.get().stages)


def artifact_of(result: Artifact | Dataset) -> Artifact:
    return result.record if isinstance(result, Dataset) else result


class CachedTask(Generic[P, R]):
    """Runs a function as a task named after it, which ends as `Cached` if its result says so."""

    def __init__(self, function: Callable[P, R]) -> None:
        self.function = function

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        assert not kwargs, "a task takes its arguments by position"
        result = _run.get().runner.run(self.function, args)
        _run.get().stages.append(artifact_of(result))
        return result

    def map(self, workers: int, shared: tuple[Any, ...], items: Iterable[Any]) -> list[R]:
        """Call it with `shared` and each item, `workers` at a time. A failure starts no more."""
        calls = [(*shared, each) for each in items]
        results = _run.get().runner.run_all(self.function, workers, calls)
        _run.get().stages.extend(map(artifact_of, results))
        return results


@cache
def named_task(name: str) -> CachedTask[[Callable[[], Any], Sequence[Any]], Any]:
    """Return a task that calls what it is given. Prefect's graph draws it after the tasks of `upstream`."""

    def run(work: Callable[[], Any], upstream: Sequence[Any] = ()) -> Any:
        return work()

    run.__name__ = name
    return CachedTask(run)


def _as_tasks(name: str, workers: int, calls: list[Call]) -> list[Artifact[Any]]:
    return named_task(name).map(workers, (), calls)


def map_on_cluster(
    task: CachedTask[..., Artifact[F]],
    job: Job,
    workers: int,
    shared: tuple[Any, ...],
    items: Iterable[Any],
) -> list[Artifact[F]]:
    """Map a task that takes the job, `shared` and an item. With `--ray`, a worker there builds each."""
    if not job.on_ray:
        return task.map(workers, (job, *shared), items)
    from graphmill.workers.pool import WorkerPool

    def work(item: Any, store: Store) -> Artifact[F]:
        return task.function(replace(job, store=store), *shared, item)

    with WorkerPool(job.place(workers, Gpu.remedy)) as pool:
        calls: list[Call] = [partial(pool.run, partial(work, x), job.store) for x in items]
        return _as_tasks(task.function.__name__, pool.place.count, calls)


def gpu_task(task: CachedTask[Concatenate[Job, P], R]) -> CachedTask[Concatenate[Job, P], R]:
    """Have a task wait for its turn at its job's GPUs, unless it is cached. Ray shares out its own.

    The turn is taken before any stage's lock, so that two jobs never wait for each other.
    """

    @wraps(task.function)
    def run(job: Job, /, *args: P.args, **kwargs: P.kwargs) -> R:
        if not job.gpus or job.on_ray or job.store.cached_only:
            return task.function(job, *args, **kwargs)
        with suppress(NotCachedError):
            idle = replace(job, store=replace(job.store, cached_only=True))
            return task.function(idle, *args, **kwargs)
        with turn_at(job.gpus.numbers):
            return task.function(job, *args, **kwargs)

    return CachedTask(run)


def stage_task(
    describe: Callable[Concatenate[Job, P], Stage[F]],
) -> CachedTask[Concatenate[Job, P], Artifact[F]]:
    """Make a task that finds or builds the stage that `describe` returns."""

    @wraps(describe)
    def run(job: Job, /, *args: P.args, **kwargs: P.kwargs) -> Artifact[F]:
        return job.store.run(describe(job, *args, **kwargs))

    return CachedTask(run)
