"""Threads for kernels that release the GIL, and for reading ahead.

numba's own `parallel=True` is not used: its fallback threading layer aborts when two threads
launch kernels at once, which the loader and the trainer do all the time.
"""

import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

SMALL_WORK = 1 << 17
"""Below this many numbers touched, waking a thread costs more than it saves."""


def thread_count() -> int:
    """The cores this process may use, or OMP_NUM_THREADS, which torch obeys too."""
    named = os.environ.get("OMP_NUM_THREADS", "")
    if named.isdigit() and int(named) > 0:
        return int(named)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process too, because a forked child inherits no threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix="graphmill")


def for_each(work: Callable[[T], object], items: Iterable[T]) -> None:
    """Call `work` on every item, from all threads. A thread that is held up takes fewer items."""
    pending = list(items)
    queue = iter(pending)

    def drain() -> None:
        for item in queue:
            work(item)

    others = thread_count() - 1
    helpers = [
        _pool(others, os.getpid()).submit(drain) for _ in range(min(others, len(pending) - 1))
    ]
    try:
        drain()
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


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
