"""Starts workers that each hold one replica, and that exchange arrays through torch.distributed.

If one fails, all are killed and its error is raised.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from graphmill.runtime.progress import status
from graphmill.runtime.threads import at_once
from graphmill.workers.crew import Crew, Worker
from graphmill.workers.host import Host
from graphmill.workers.placement import WorkerPlacement
from graphmill.workers.rank import Advance, WorkerRank


class Workers(Protocol):
    def call(self, method: str, advance: Advance, *args: Any) -> list[Any]:
        """Call each replica's `method(advance, *args)`. Only the first one's progress is passed on."""


@dataclass(frozen=True)
class _InThisProcess:
    replica: Any

    def call(self, method: str, advance: Advance, *args: Any) -> list[Any]:
        return [getattr(self.replica, method)(advance, *args)]


def _make(make: Callable[..., Any], args: tuple[Any, ...], host: Host) -> None:
    host.replica = make(host.worker, *args)


def _call(method: str, args: tuple[Any, ...], host: Host) -> Any:
    return getattr(host.replica, method)(host.advance, *args)


@dataclass(frozen=True)
class _Group:
    workers: list[Worker]

    def each(self, method: Callable[..., Any], *args: Any) -> list[Any]:
        return at_once([partial(method, worker, *args) for worker in self.workers])

    def call(self, method: str, advance: Advance, *args: Any) -> list[Any]:
        work, (first, *others) = partial(_call, method, args), self.workers
        return at_once([partial(first.run, work, advance), *(partial(x.run, work) for x in others)])


@contextmanager
def start_workers(
    place: WorkerPlacement, make: Callable[..., Any], *args: Any
) -> Iterator[Workers]:
    """Give each worker the replica `make(worker, *args)`."""
    if not place.is_spread:
        with place.store.scratch() as scratch:
            worker = WorkerRank(gpu=place.gpu_of(0), scratch=scratch)
            with worker.working():
                yield _InThisProcess(make(worker, *args))
        return
    with Crew(place) as crew:
        count = place.count
        group = _Group(at_once([partial(crew.start, rank, count) for rank in range(count)]))
        if count > 1:
            meeting = group.workers[0].call("listen") if place.on_ray else crew.scratch / "meeting"
            group.each(Worker.call, "join", meeting)
        if place.on_ray:
            nodes = {each["node"] for each in place.seen.values()}
            status(f"Training on {len(nodes)} of the Ray cluster's nodes.")
        group.each(Worker.run, partial(_make, make, args))
        yield group
