"""Builds independent stages, such as ranges of rows, on whichever worker is free."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from queue import SimpleQueue
from threading import Lock
from typing import Any

from graphmill.runtime.progress import status
from graphmill.runtime.threads import at_once
from graphmill.store.artifacts import Artifact
from graphmill.store.store import NotCachedError, Stage, Store
from graphmill.workers.cluster import live_nodes
from graphmill.workers.crew import Crew, Worker
from graphmill.workers.host import Host
from graphmill.workers.placement import Call, WorkerPlacement
from graphmill.workers.rank import TRIES, WorkerLostError

Work = Callable[[Store], Artifact[Any]]
"""Finds or builds an artifact in the store that it is given."""

RANGE_ROWS = 1 << 21
"""A range has at most this many rows, so that a lost one costs little."""


def _built(work: Work, store: Store, _: Host) -> str:
    return work(store).name


def _running(stage: Stage[Any], store: Store) -> Artifact[Any]:
    return store.run(stage)


def _cluster_cores() -> int:
    return sum(each.cores for each in live_nodes().values())


class WorkerPool:
    """Starts each worker when there is first work for it. Use it as a context manager."""

    def __init__(self, place: WorkerPlacement) -> None:
        if place.on_ray and not place.store.cached_only and place.count > _cluster_cores():
            place = replace(place, count=max(1, _cluster_cores()))
        self.place, self._crew, self._size, self._lock = place, Crew(place), place.count, Lock()
        self._free = SimpleQueue[Worker | int]()  # A number is the rank of one yet to be started.
        for rank in range(place.count):
            self._free.put(rank)

    def __enter__(self) -> "WorkerPool":
        self._crew.__enter__()
        return self

    def __exit__(self, *details: object) -> None:
        self._crew.__exit__(*details)

    def _replace(self, rank: int) -> None:
        """Have another worker start in place of a lost one, if the cluster still has a core for it."""
        with self._lock:
            if self.place.on_ray and self._size > max(1, _cluster_cores()):
                self._size -= 1
            else:
                self._free.put(rank)

    def _on_a_worker(self, work: Work, store: Store) -> Artifact[Any]:
        worker = self._free.get()
        rank = worker if isinstance(worker, int) else worker.rank
        try:
            worker = self._crew.start(rank, 1) if isinstance(worker, int) else worker
            name = worker.run(partial(_built, work, store))
        except BaseException:
            if isinstance(worker, Worker):
                worker.kill()
            self._replace(rank)
            raise
        self._free.put(worker)
        artifact, own = store.require(name).built(), self.place.seen[rank]
        own["examples"] = (own["examples"] or 0) + artifact.facts.get("rows", 0)
        return artifact

    def run(self, work: Work, store: Store) -> Artifact[Any]:
        """Return what `work` finds in the store, or else builds on a worker. A lost worker is replaced."""
        with suppress(NotCachedError):
            return work(replace(store, cached_only=True))
        store.begin_work()
        start = time.perf_counter()
        for _ in range(TRIES - 1):
            try:
                return self._on_a_worker(work, store).since(start)
            except WorkerLostError as error:
                status(f"{error} Its range is done again.")
        return self._on_a_worker(work, store).since(start)

    def ranges(self, rows: int, most: int = RANGE_ROWS) -> list[slice]:
        """Cut rows into even ranges of at most `most`, as many for each worker."""
        pieces = min(max(1, rows), self.place.count * -(-max(1, rows) // (self.place.count * most)))
        return [slice(*ends) for ends in pairwise(rows * x // pieces for x in range(pieces + 1))]

    def run_stages(self, stages: Sequence[Stage[Any]]) -> list[Artifact[Any]]:
        """Find or build stages of one name. Any that says how many `rows` it has adds to its worker's."""
        place = self.place
        calls: list[Call] = [partial(self.run, partial(_running, x), place.store) for x in stages]
        if place.as_tasks:
            return place.as_tasks(stages[0].name, place.count, calls)
        return at_once(calls, place.count)
