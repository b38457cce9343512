"""Starts the workers as actors on the Ray cluster that this process has joined, and kills them on exit."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray

from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note
from graphmill.training.workers.rank import LOOPBACK, Advance, WorkerError, WorkerRank, Workers


class _WorkerActor:
    def start(
        self, worker: WorkerRank, rendezvous: Path, make: Callable[..., Any], args: Any
    ) -> str:
        if ray.util.get_node_ip_address().startswith("127."):  # type: ignore[no-untyped-call]
            os.environ.update(LOOPBACK)
        with worker.working():
            worker.join(rendezvous)
            self._worker, self._replica = worker, make(worker, *args)
        return str(ray.get_runtime_context().get_node_id())

    def call(self, method: str, args: Any) -> tuple[Any, float]:
        amounts: list[float] = []
        with self._worker.working():
            return getattr(self._replica, method)(amounts.append, *args), sum(amounts)


def _results(calls: list[Any]) -> list[Any]:
    """Wait for all calls. The first failure ends the wait, since the others may be waiting for it."""
    waiting = calls
    while waiting:
        (done,), waiting = ray.wait(waiting)
        try:
            ray.get(done)
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, InputError):
                raise cause from None
            number = calls.index(done) + 1
            raise WorkerError(f"Worker {number} of {len(calls)} failed:\n{error}") from None
    return list(ray.get(calls))


class _Actors:
    def __init__(self, actors: list[Any]) -> None:
        self._actors = actors

    def call(self, method: str, advance: Advance, *args: Any) -> list[Any]:
        results = _results([actor.call.remote(method, args) for actor in self._actors])
        advance(results[0][1])
        return [result for result, _ in results]


@contextmanager
def start_actors(
    ranks: list[WorkerRank], rendezvous: Path, make: Callable[..., Any], args: Any
) -> Iterator[Workers]:
    """Start workers that share the cluster's cores equally. Each gets its own GPU, if they need one."""
    count, gpus = len(ranks), int(bool(ranks[0].gpu))
    present = int(ray.cluster_resources().get("GPU", 0))
    if present < count * gpus:
        raise InputError(f"--workers is {count}, but the Ray cluster has {present} GPUs.")
    nodes = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    if sum(nodes) < count:
        raise InputError(f"--workers is {count}, but the Ray cluster has {sum(nodes)} CPUs.")
    cores = max(size for size in range(1, max(nodes) + 1) if sum(n // size for n in nodes) >= count)
    actor_class = ray.remote(_WorkerActor)
    remote = actor_class.options(num_cpus=cores, num_gpus=gpus, scheduling_strategy="SPREAD")
    actors: list[Any] = [remote.remote() for _ in range(count)]
    try:
        starts = [
            actor.start.remote(worker, rendezvous, make, args)
            for worker, actor in zip(ranks, actors, strict=True)
        ]
        note(f"Training on {len(set(_results(starts)))} of the cluster's {len(nodes)} Ray nodes.")
        yield _Actors(actors)
    finally:
        for actor in actors:
            ray.kill(actor)
