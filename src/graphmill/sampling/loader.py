"""Feeds training from background threads, which pack rows a window ahead and gather a batch ahead.

To pack is to copy the rows that coming batches need side by side, in a file in the scratch folder.
"""

import threading
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import TypeVar

from graphmill.graph.features import Features
from graphmill.graph.packing import packing_pays, write_pack
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.threads import ahead
from graphmill.sampling.batch import Batch, Inputs
from graphmill.sampling.gather import Gatherer
from graphmill.sampling.traces import Trace

T = TypeVar("T")

MOST_WINDOW_BATCHES = 512


@dataclass(frozen=True)
class Loaded:
    batch: Batch
    inputs: Inputs
    """Valid until the next batch is asked for."""
    hits: int
    misses: int


@dataclass(frozen=True)
class Window:
    """Consecutive batches and, if they were packed, the pack and each request's rows in it."""

    traces: list[Trace]
    pack: Features | None = None
    places: Iterable[NodeIds] = ()


class Loader:
    """Gathers batches' rows. In any `pack_folder`, it writes two packs of about `pack_rows` in turn."""

    def __init__(
        self,
        features: Features,
        gatherer: Gatherer,
        pack_folder: Path | None,
        pack_rows: int,
        overlap: bool,
    ) -> None:
        self._features, self._gatherer, self._overlap = features, gatherer, overlap
        self._folder, self._pack_rows = pack_folder, pack_rows
        self._stop, self._pack_bytes_read = threading.Event(), 0
        self._packing = threading.Lock()

    @property
    def bytes_read(self) -> int:
        return self._features.bytes_read + self._pack_bytes_read

    def paused(self) -> AbstractContextManager[bool]:
        """Hold packing back, so that none of an epoch's work hides in the time of something else."""
        return self._packing

    def _may_continue(self) -> bool:
        with self._packing:
            return not self._stop.is_set()

    def _ahead(self, items: Generator[T]) -> Generator[T]:
        return ahead(items) if self._overlap else items

    def _windows(self, traces: Iterator[Trace]) -> Generator[Window]:
        if self._folder is None:
            yield from (Window([trace]) for trace in traces)
            return
        # Training waits for the first window, so that one is short.
        limit = self._pack_rows // 3
        for path in cycle([self._folder / "pack-0.npy", self._folder / "pack-1.npy"]):
            window, requests, rows = [], [], 0
            for trace in traces:
                window.append(trace)
                wanted = self._gatherer.requests(trace.load())
                requests += wanted
                rows += sum(map(len, wanted))
                if rows >= limit or len(window) == MOST_WINDOW_BATCHES or self._stop.is_set():
                    break
            if not window:
                return
            limit = self._pack_rows
            if packing_pays(self._features, requests):
                dtype = self._features.dtype
                pack = write_pack(self._features, requests, path, dtype, self._may_continue)
                yield Window(window, pack, requests)
            else:
                yield Window(window)

    def _gather(self, trace: Trace, pack: Features | None, places: Iterator[NodeIds]) -> Loaded:
        batch, misses = trace.load(), 0

        def fetch(rows: NodeIds, into: Array) -> None:
            nonlocal misses
            misses += len(rows)
            if pack is None:
                self._features.take(rows, into)
            else:
                before = pack.bytes_read
                pack.take(next(places), into)
                self._pack_bytes_read += pack.bytes_read - before

        inputs, hits = self._gatherer.gather(batch, fetch)
        return Loaded(batch, inputs, hits, misses)

    def _gathered(self, traces: Iterator[Trace]) -> Generator[Loaded]:
        with closing(self._ahead(self._windows(traces))) as windows:
            for window in windows:
                places = iter(window.places)
                for trace in window.traces:
                    if self._stop.is_set():  # the pack may have been left unfinished
                        return
                    yield self._gather(trace, window.pack, places)

    def load(self, traces: Iterator[Trace]) -> Generator[Loaded]:
        """Yield each trace's batch with its inputs. Closing the generator stops the threads behind it."""
        with closing(self._ahead(self._gathered(traces))) as batches:
            try:
                for loaded in batches:  # noqa: UP028 - `yield from` would close them before the stop is set
                    yield loaded
            finally:
                self._stop.set()
