"""Worker processes that each hold one object, and exchange arrays through torch.distributed.

If one fails, all are killed and its error is raised. Each also ends by itself when this process does.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Any, Protocol

from graphmill.runtime.devices import Gpu, interpreted
from graphmill.runtime.errors import InputError
from graphmill.runtime.threads import thread_count

Advance = Callable[[float], None]
LOOPBACK = dict.fromkeys(
    ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo" if sys.platform == "linux" else "lo0"
)


class WorkerError(OSError):
    """A worker failed or was killed."""


@dataclass(frozen=True)
class Member:
    """A worker's place among the others."""

    rank: int = 0
    workers: int = 1
    gpu: Gpu | None = None

    def working(self) -> AbstractContextManager[None]:
        if self.gpu is None:
            return nullcontext()
        from graphmill.runtime.gpu import using

        return using(self.gpu)

    def join(self, rendezvous: Path) -> None:
        if self.workers > 1:
            import torch.distributed

            # NCCL refuses two workers on one GPU. Gloo takes them, through host memory.
            direct = self.gpu and not self.gpu.crowded and not interpreted()
            torch.distributed.init_process_group(
                "cpu:gloo,cuda:nccl" if direct else "gloo",
                f"file://{rendezvous}",
                rank=self.rank,
                world_size=self.workers,
            )

    def sum(self, values: Any) -> None:
        """Replace a contiguous array or tensor by its sum over all workers."""
        if self.workers > 1:
            import torch
            import torch.distributed

            torch.distributed.all_reduce(torch.as_tensor(values))


@dataclass(frozen=True)
class Place:
    """Where workers run, and a folder that all of them reach."""

    scratch: Path
    on_ray: bool = False
    gpus: Sequence[Gpu] = ()
    """One for each worker, or none."""

    def members(self, count: int) -> list[Member]:
        return [Member(rank, count, gpu) for rank, gpu in enumerate(self.gpus or [None] * count)]


class Workers(Protocol):
    def call(self, method: str, advance: Advance, *args: Any) -> list[Any]:
        """Each worker's `method(advance, *args)`. Only the first one's progress is passed on."""


@dataclass(frozen=True)
class _InThisProcess:
    held: Any

    def call(self, method: str, advance: Advance, *args: Any) -> list[Any]:
        return [getattr(self.held, method)(advance, *args)]


class _Processes:
    def __init__(self) -> None:
        self._processes: dict[Connection, subprocess.Popen[bytes]] = {}

    def start(self, threads: int) -> Connection:
        ours, theirs = Pipe()
        with theirs:
            self._processes[ours] = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "graphmill.training.worker_process",
                    str(theirs.fileno()),
                ],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | LOOPBACK | {"OMP_NUM_THREADS": str(threads)},
                start_new_session=True,  # Ctrl-C is for the job, which then stops its workers
            )
        return ours

    def _name(self, connection: Connection) -> str:
        return f"Worker {list(self._processes).index(connection) + 1} of {len(self._processes)}"

    def _require_alive(self, connection: Connection, patience: float) -> None:
        try:
            status = self._processes[connection].wait(patience)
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
    count: int, place: Place, make: Callable[..., Any], *args: Any
) -> Iterator[Workers]:
    """Give each worker `make(member, *args)`. Off a cluster, a lone worker is this process."""
    rendezvous, members = place.scratch / "rendezvous", place.members(count)
    if place.on_ray:
        from graphmill.training.ray_workers import start_actors

        with start_actors(members, rendezvous, make, args) as actors:
            yield actors
        return
    if count == 1:
        with members[0].working():
            yield _InThisProcess(make(members[0], *args))
        return
    processes = _Processes()
    try:
        connections = [processes.start(max(1, thread_count() // count)) for _ in range(count)]
        for member, connection in zip(members, connections, strict=True):
            connection.send((member, rendezvous, make, args))
        processes.results(lambda _: None)
        yield processes
    finally:
        processes.stop()
