"""Sizes and runs the pool of threads for kernels that release the GIL, and reads ahead on another thread.

numba's own `parallel=True` is not used: its fallback threading layer aborts when two threads launch
kernels at once, which the loader and the trainer do all the time.
"""

import os
import sys
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

from graphmill.runtime import cgroups

T = TypeVar("T")
R = TypeVar("R")

SMALL_WORK = 1 << 17
"""Below this many numbers touched, waking a thread costs more than it saves."""

_quota = cache(cgroups.cpu_quota)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _named_count() -> int:
    named = os.environ.get("OMP_NUM_THREADS", "")
    return int(named) if named.isdecimal() else 0


def thread_count() -> int:
    """Return OMP_NUM_THREADS if it is set, or else the cores that this process's quota lets it use."""
    return _named_count() or min(_cores(), _quota() or sys.maxsize)


def obey_cpu_quota() -> None:
    """Hold the libraries' thread pools to the CPU quota, unless the user has set their size.

    This sets variables in `os.environ`. Otherwise they would start a thread for every core, and be
    throttled.
    """
    count = thread_count()
    if _named_count() or count == _cores():
        return
    os.environ["OMP_NUM_THREADS"] = str(count)  # torch, Arrow and BLAS read it as they load
    os.environ.setdefault("POLARS_MAX_THREADS", str(count))
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(min(count, torch.get_num_threads()))
    if arrow := sys.modules.get("pyarrow"):
        arrow.set_cpu_count(min(count, arrow.cpu_count()))


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Return a shared thread pool. It is keyed by process too, because a forked child has no threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix="graphmill")


_alone = threading.local()


def work_alone() -> None:
    """Have this thread do its own work from now on, since others of its kind keep the cores busy."""
    _alone.is_set = True


def for_each(work: Callable[[T], object], items: Iterable[T]) -> None:
    """Call `work` on every item, from all threads. A thread that is held up takes fewer items."""
    pending = list(items)
    queue = iter(pending)

    def drain() -> None:
        for item in queue:
            work(item)

    others = 0 if hasattr(_alone, "is_set") else thread_count() - 1
    count = min(others, len(pending) - 1)
    futures = [_pool(others, os.getpid()).submit(drain) for _ in range(count)]
    try:
        drain()
    finally:
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()


def map_on_threads(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Do as `for_each`, and return the results in the items' order."""
    results: dict[int, R] = {}
    for_each(lambda pair: results.__setitem__(pair[0], work(pair[1])), enumerate(items))
    return [results[at] for at in range(len(results))]


def at_once(calls: Sequence[Callable[[], R]], most: int | None = None) -> list[R]:
    """Make calls that mostly wait, `most` at a time. The first error is raised at once."""
    threads = ThreadPoolExecutor(most or len(calls), thread_name_prefix="graphmill-call")
    try:
        futures = [threads.submit(copy_context().run, call) for call in calls]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def over_ranges(kernel: Callable[..., object], count: int, cost: float, *args: Any) -> None:
    """Call `kernel(start, stop, *args)` on ranges that cover `count` items of `cost` numbers each."""
    pieces = max(1, min(4 * thread_count(), int(count * cost) // SMALL_WORK))
    step = max(1, -(-count // pieces))
    for_each(lambda start: kernel(start, min(start + step, count), *args), range(0, count, step))


def ahead(items: Iterable[T]) -> Generator[T]:
    """Yield `items`, while another thread makes the next one.

    Exactly one item is made ahead, so a producer may alternate between two buffers.
    """
    source = iter(items)
    end: Any = object()
    try:
        with ThreadPoolExecutor(1, thread_name_prefix="graphmill-ahead") as thread:
            coming = thread.submit(next, source, end)
            while (item := coming.result()) is not end:
                coming = thread.submit(next, source, end)
                yield item
    finally:
        if isinstance(source, Generator):
            source.close()
