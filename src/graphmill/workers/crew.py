"""Starts the workers of one stage, makes calls on them, and kills them all when the stage ends."""

import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Protocol, TypeVar

from graphmill.runtime.aws_settings import aws_variables
from graphmill.runtime.progress import note
from graphmill.store.leases import writing
from graphmill.store.mirror import AT_ONCE
from graphmill.workers import shipping
from graphmill.workers.cluster import unseen_store
from graphmill.workers.host import INPUT_ERRORS, Briefing, Host, Reply
from graphmill.workers.placement import WorkerPlacement, user_code
from graphmill.workers.process import WorkerProcess
from graphmill.workers.rank import Advance, WorkerError, WorkerLostError, WorkerRank

T = TypeVar("T")


class _Line(Protocol):
    """The job's end of the line to a `WorkerProcess` or a `WorkerActor`."""

    def locate(self) -> tuple[str, str, shipping.Machine]: ...

    def call(self, advance: Advance, method: str, *args: Any) -> Reply: ...

    def kill(self) -> None: ...


def _unheard(amount: float) -> None:
    """Nobody follows this progress."""


class Worker:
    """One worker, as the job sees it."""

    def __init__(self, crew: "Crew", line: _Line, rank: int) -> None:
        self._crew, self._line, self.rank = crew, line, rank
        self._name = f"Worker {rank + 1} of {crew.place.count}"
        self.is_apart, self._fetched = False, 0

    @contextmanager
    def _naming_losses(self) -> Iterator[None]:
        try:
            yield
        except WorkerLostError as error:
            raise WorkerLostError(f"{self._name} {error}.") from None

    def settle(self, world_size: int) -> None:
        place, store = self._crew.place, self._crew.place.store
        with self._naming_losses():
            node, address, machine = self._line.locate()
        own = place.seen.setdefault(self.rank, {"node": node, "examples": None, "bytes_fetched": 0})
        own["node"], scratch = node, Path(mkdtemp(dir=self._crew.scratch))
        worker = WorkerRank(self.rank, world_size, place.gpu_of(self.rank), scratch)
        if store.remote:
            self.call("sign_in", aws_variables(store.remote))
        code = sys.path, user_code
        self.is_apart = self.call("settle", Briefing(worker, machine, address, store.remote, *code))
        if self.is_apart and not store.remote:
            raise unseen_store(node, store)

    def call(self, method: str, *args: Any, advance: Advance = _unheard) -> Any:
        """Call a method of the worker's `Host`, pass on its notes and progress, and raise any error."""
        with self._naming_losses():
            reply = self._line.call(advance, method, *args)
        self._crew.place.seen[self.rank]["bytes_fetched"] += reply.bytes_fetched - self._fetched
        self._fetched = reply.bytes_fetched
        self._crew.say(reply.notes)
        if reply.advanced:
            advance(reply.advanced)
        if reply.kind in INPUT_ERRORS:
            raise INPUT_ERRORS[reply.kind](reply.value)
        if reply.kind == "lost":
            raise WorkerLostError(f"{self._name} lost its connection to another machine or worker.")
        if reply.kind == "error":
            raise WorkerError(f"{self._name} failed:\n{reply.value}")
        return reply.value

    def run(self, work: Callable[[Host], T], advance: Advance = _unheard) -> T:
        packed, files = shipping.pack(work, self.is_apart)
        self._crew.upload(files)
        result: T = self.call("run", packed, advance=advance)
        return result

    def kill(self) -> None:
        self._line.kill()


class Crew:
    """Any thread may `start` a worker. Use it as a context manager."""

    def __init__(self, place: WorkerPlacement) -> None:
        self.place, self._stack, self._lock = place, ExitStack(), threading.Lock()
        self._workers, self._uploaded, self._said = list[Worker](), set[str](), set[str]()
        self._uploading, self._is_closed = threading.Lock(), False

    def __enter__(self) -> "Crew":
        store = self.place.store
        with ExitStack() as stack:
            self.scratch = stack.enter_context(store.scratch())
            if self.place.on_ray and store.mirror and not store.cached_only:
                stack.enter_context(
                    writing(store.mirror.bucket)
                )  # or clean-up could take our files
            self._stack = stack.pop_all()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._stack, self._lock:
            self._is_closed = True
            for worker in self._workers:
                if worker.is_apart and error is None:
                    with suppress(WorkerError):  # The next worker there removes its folder.
                        worker.call("close")
                worker.kill()

    def start(self, rank: int, world_size: int) -> Worker:
        """Start a worker, as one of a process group of `world_size`."""
        kind: Callable[[WorkerPlacement], _Line] = WorkerProcess
        if self.place.on_ray:
            from graphmill.workers.actors import WorkerActor

            kind = WorkerActor
        with self._lock:
            if self._is_closed:
                raise WorkerError("The job has stopped.")
            self._workers.append(worker := Worker(self, kind(self.place), rank))
        try:
            worker.settle(world_size)
        except BaseException:
            worker.kill()
            raise
        return worker

    def upload(self, files: dict[str, Path]) -> None:
        """Give the bucket those files that it lacks."""
        with self._uploading, ThreadPoolExecutor(2 * AT_ONCE) as threads:
            if (new := files.keys() - self._uploaded) and (mirror := self.place.store.mirror):
                list(threads.map(lambda digest: mirror.send(files[digest], digest), new))
                self._uploaded |= new

    def say(self, notes: list[str]) -> None:
        """Pass on workers' notes, each only once."""
        for text in (each for each in notes if each not in self._said):
            self._said.add(text)
            note(text)
