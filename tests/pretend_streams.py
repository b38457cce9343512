"""Streams, events and CUDA graphs for the pretend GPUs, with the faults that real ones allow.

A stream runs its work at once, unless it has been stalled. It then puts off whatever writes in place
until something waits for it, which is the worst order that CUDA permits. A graph replays the recorded
operations on the same tensors and with the same Python numbers, and runs no Python.
"""

from collections import deque
from contextlib import contextmanager
from functools import partial

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves


class DeviceFault(AssertionError):
    pass


def tensors_in(value):
    return [each for each in tree_leaves(value) if isinstance(each, torch.Tensor)]


@contextmanager
def _unwatched():
    with _disable_current_modes(), torch._C._AutoDispatchBelowADInplaceOrView():
        yield


class Stream:
    def __init__(self):
        self.waiting, self.queued, self.stalled = deque(), 0, False

    def submit(self, work):
        self.waiting.append(work)
        self.queued += 1
        if not self.stalled:
            self.run_until(self.queued)

    def run_until(self, place):
        with _unwatched():
            while self.queued - len(self.waiting) < place:
                self.waiting.popleft()()

    def synchronize(self):
        self.run_until(self.queued)
        self.stalled = False

    def wait_stream(self, other):
        self.wait_for(other, other.queued)

    def wait_for(self, other, place):
        self.stalled |= other.queued - len(other.waiting) < place
        self.submit(partial(other.run_until, place))


class Event:
    def __init__(self, streams):
        self._streams, self._mark = streams, (streams.main, 0)

    def record(self):
        self._mark = self._streams.current, self._streams.current.queued

    def wait(self):
        self._streams.current.wait_for(*self._mark)

    def synchronize(self):
        stream, place = self._mark
        stream.run_until(place)
        stream.stalled = bool(stream.waiting)


class Graph:
    def __init__(self, streams):
        self._streams, self.work, self.overwritten = streams, [], {}

    def replay(self):
        self._streams.replays += 1
        for each in self.work:
            self._streams.current.submit(each)


class Streams:
    def __init__(self):
        self.main = self.current = Stream()
        self._all, self._graph, self.replays = [self.main], None, 0

    def in_place(self, work, tensors):
        """Queue work that returns nothing new. While it is recorded it runs too, but is undone afterwards."""
        if not self._graph:
            return self.current.submit(work)
        with _unwatched():
            for storage in (each.untyped_storage() for each in tensors):
                if storage.data_ptr() not in self._graph.overwritten:
                    self._graph.overwritten[storage.data_ptr()] = storage, storage.clone()
            work()
        return self._graph.work.append(work)

    def making(self, work, involves_host):
        """Run work whose result is needed now, after all that its stream has queued."""
        if self._graph and involves_host:
            raise DeviceFault("The host waited for the GPU while a graph was being recorded.")
        self.current.synchronize()
        result = work()
        if self._graph:

            def again():
                for old, new in zip(tensors_in(result), tensors_in(work()), strict=True):
                    old.copy_(new)

            self._graph.work.append(again)
        return result

    def _new_stream(self, *_, **__):
        self._all.append(Stream())
        return self._all[-1]

    @contextmanager
    def _on(self, stream):
        before, self.current = self.current, stream or self.current
        try:
            yield
        finally:
            self.current = before

    def _synchronize(self, *_):
        if self._graph:
            raise DeviceFault("The whole GPU was waited for while a graph was being recorded.")
        for each in self._all:
            each.synchronize()

    @contextmanager
    def _recording(self, graph, stream, capture_error_mode):
        if stream in (None, self.main) or not stream.queued:
            raise DeviceFault("A graph was recorded on a stream that had not been warmed up.")
        self._synchronize()
        self._graph = graph
        try:
            with self._on(stream):
                yield
        finally:
            self._graph = None
        with _unwatched():
            for storage, before in graph.overwritten.values():
                storage.copy_(before)

    def replacements(self):
        """Return what stands in for the names in `torch.cuda`."""
        return {
            "Stream": self._new_stream,
            "stream": self._on,
            "current_stream": lambda *_: self.current,
            "synchronize": self._synchronize,
            "_sleep": lambda _: setattr(self.current, "stalled", True),
            "CUDAGraph": partial(Graph, self),
            "graph": self._recording,
        }
