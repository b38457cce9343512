"""Turning a stage into a task of the running job. Importing this does not load Prefect."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, TypeVar

from graphmill.ingest.dataset import Dataset
from graphmill.runtime.devices import Gpu, Gpus
from graphmill.runtime.gpu_turns import turn_at
from graphmill.runtime.memory import GPU_BYTES, WORKER_BYTES, Budget, torch_bytes
from graphmill.store.artifacts import Artifact, F
from graphmill.store.store import NotCachedError, Stage, Store
from graphmill.training.workers.member import Place

if TYPE_CHECKING:
    from graphmill.tasks.prefect_task import PrefectTask

P = ParamSpec("P")
R = TypeVar("R", bound=Artifact | Dataset)


@dataclass(frozen=True)
class Job:
    """Where a job keeps its artifacts, and what it may use."""

    store: Store
    budget: Budget
    on_ray: bool = False
    gpus: Gpus | None = None
    precision: str = "tf32"

    def gpu(self, remedy: str = Gpu.remedy) -> Gpu | None:
        """Return the freest GPU. `remedy` names the settings to lower if it runs out of memory."""
        return self.gpus.here(remedy) if self.gpus else None

    def place(self, scratch: Path, workers: int, remedy: str) -> Place:
        return Place(scratch, self.on_ray, self.gpus.assign(workers, remedy) if self.gpus else ())

    def processes_for(self, workers: int) -> int:
        """Return the number of processes that these workers add. A lone one runs in the job's own."""
        return workers * (workers > 1 or self.on_ray)

    def beside_workers(self, workers: int) -> Budget:
        """Return what is left of the budget once the workers' processes have loaded their libraries."""
        each = WORKER_BYTES + torch_bytes() + GPU_BYTES * bool(self.gpus)
        return self.budget.holding(each * self.processes_for(workers))

    @property
    def before_torch(self) -> Budget:
        """Return the budget, with the memory set aside for torch added while torch is not loaded."""
        return self.budget.holding(0 if "torch" in sys.modules else -torch_bytes())

    @property
    def rounding(self) -> list[str]:
        """Return the precision for a trainer's key. No key has the device, so a job can go on on another."""
        return [self.precision] * (self.precision != "tf32")


@dataclass(frozen=True)
class _Run:
    runner: Any
    stages: list[Artifact[Any]] = field(default_factory=list)


_run = ContextVar[_Run]("run")


@contextmanager
def recording(runner: Any = None) -> Iterator[list[Artifact[Any]]]:
    """Collect the stages' artifacts. Mapped stages go to `runner`, or else to the flow's threads."""
    token = _run.set(_Run(runner))
    try:
        yield _run.get().stages
    finally:
        _run.reset(token)


def stages_so_far() -> list[Artifact[Any]]:
    """Return the artifacts of the stages that the running job has finished, in their order."""
    return list(_run.get().stages)


_direct = ContextVar[bool]("direct", default=False)


@contextmanager
def without_prefect() -> Iterator[None]:
    """Run each task as a plain call."""
    token = _direct.set(True)
    try:
        yield
    finally:
        _direct.reset(token)


def _artifact(result: Artifact | Dataset) -> Artifact:
    return result.record if isinstance(result, Dataset) else result


class CachedTask(Generic[P, R]):
    """Runs a function as a task named after it, which ends as `Cached` if its result says so."""

    def __init__(self, function: Callable[P, R]) -> None:
        self.function = function

    @cached_property
    def _task(self) -> "PrefectTask":
        from graphmill.tasks.prefect_task import PrefectTask

        return PrefectTask(self.function, _artifact)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        assert not kwargs, "a task takes its arguments by position"
        result: R = self.function(*args, **kwargs) if _direct.get() else self._task.run(args)
        _run.get().stages.append(_artifact(result))
        return result

    def map(self, workers: int, shared: tuple[Any, ...], items: Iterable[Any]) -> list[R]:
        """Call it with `shared` and each item, `workers` at a time. A failure starts no more."""
        calls: list[Any] = [(*shared, each) for each in items]
        results: list[R] = (
            list(starmap(self.function, calls))
            if _direct.get()
            else self._task.run_all(_run.get().runner, workers, calls)
        )
        _run.get().stages.extend(map(_artifact, results))
        return results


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
