"""Starts worker processes that each hold one replica, and exchange arrays through torch.distributed.

If one fails, all are killed and its error is raised. Each also ends by itself when this process does.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

from graphmill.runtime.errors import InputError
from graphmill.runtime.threads import thread_count
from graphmill.training.workers.rank import LOOPBACK, Advance, WorkerError, WorkerPlacement, Workers


@dataclass(frozen=True)
class _InThisProcess:
    replica: Any

    def call(self, method: str, advance: Advance, *args: Any) -> list[Any]:
        return [getattr(self.replica, method)(advance, *args)]


class _Processes:
    def __init__(self) -> None:
        self._processes: dict[Connection, subprocess.Popen[bytes]] = {}

    def start(self, threads: int) -> Connection:
        ours, theirs = Pipe()
        program = [sys.executable, "-P", "-m", "graphmill.training.workers.process"]
        with theirs:
            self._processes[ours] = subprocess.Popen(
                [*program, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | LOOPBACK | {"OMP_NUM_THREADS": str(threads)},
                start_new_session=True,  # Ctrl-C is for the job, which then stops its workers
            )
        return ours

    def _name(self, connection: Connection) -> str:
        return f"Worker {list(self._processes).index(connection) + 1} of {len(self._processes)}"

    def _require_alive(self, connection: Connection, timeout: float) -> None:
        try:
            status = self._processes[connection].wait(timeout)
        except subprocess.TimeoutExpired:
            return
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        raise WorkerError(f"{self._name(connection)} {how}. Run the same command to resume.")

    def results(self, advance: Advance) -> list[Any]:
        results: dict[Connection, Any] = {}
        while len(results) < len(self._processes):
            for connection in self._processes.keys() & wait(list(self._processes)):
                try:
                    kind, value = connection.recv()
                except (EOFError, ConnectionError):
                    self._require_alive(connection, 60)
                    raise
                if kind == "progress":
                    advance(value)
                elif kind == "result":
                    results[connection] = value
                elif kind == "input error":
                    raise InputError(value)
                else:
                    for other in self._processes:  # a death shows in the others as a broken link
                        self._require_alive(other, 0.1)
                    raise WorkerError(f"{self._name(connection)} failed:\n{value}")
        return [results[connection] for connection in self._processes]

    def call(self, method: str, advance: Advance, *args: Any) -> list[Any]:
        for connection in self._processes:
            self._require_alive(connection, 0)
            connection.send((method, args))
        return self.results(advance)

    def stop(self) -> None:
        for process in self._processes.values():
            process.kill()
        for connection, process in self._processes.items():
            process.communicate()
            connection.close()


@contextmanager
def start_workers(
    count: int, place: WorkerPlacement, make: Callable[..., Any], *args: Any
) -> Iterator[Workers]:
    """Give each worker the replica `make(worker, *args)`. Off a cluster, a lone worker is this process."""
    rendezvous, ranks = place.scratch / "rendezvous", place.ranks(count)
    if place.on_ray:
        from graphmill.training.workers.actors import start_actors

        with start_actors(ranks, rendezvous, make, args) as actors:
            yield actors
        return
    if count == 1:
        with ranks[0].working():
            yield _InThisProcess(make(ranks[0], *args))
        return
    processes = _Processes()
    try:
        connections = [processes.start(max(1, thread_count() // count)) for _ in range(count)]
        for worker, connection in zip(ranks, connections, strict=True):
            connection.send((worker, rendezvous, make, args))
        processes.results(lambda _: None)
        yield processes
    finally:
        processes.stop()
