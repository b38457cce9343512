"""Writes and reads trace files, which hold batches that were sampled ahead of training."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Protocol

import numpy as np

from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import RowWriter
from graphmill.runtime.arrays import NodeIds
from graphmill.runtime.progress import Bar
from graphmill.sampling.batch import Batch
from graphmill.sampling.epochs import EpochSampler
from graphmill.sampling.facts import TraceFacts
from graphmill.sampling.plan import SamplerInputs
from graphmill.sampling.profile import EMBEDDING_NODES
from graphmill.store.artifacts import Artifact, Draft

TRACES, STARTS = "traces.npy", "starts.npy"


class Trace(Protocol):
    """A batch that has been sampled. Any thread may load it, as often as it likes."""

    def load(self) -> Batch: ...


@dataclass(frozen=True)
class StoredTrace:
    """Where one batch lies in a trace file."""

    file: RowFile
    start: int
    stop: int

    def load(self) -> Batch:
        return Batch.unflatten(self.file.read(self.start, self.stop))


def _append(writer: RowWriter, batches: Iterable[Batch], starts: list[int]) -> None:
    for batch in batches:
        writer.append(batch.flatten())
        starts.append(writer.rows)


def write_traces(
    inputs: SamplerInputs, profile: Artifact, epochs: int, disk: int, room: int, draft: Draft
) -> TraceFacts:
    """Write to `draft` the validation batches, then as many of `epochs` as fit about `disk` bytes."""
    sampler, cached_nodes = EpochSampler(inputs, room), np.load(profile / EMBEDDING_NODES)
    starts, seconds = [0], list[float]()
    with RowWriter(draft / TRACES, np.int32) as writer, Bar("sample", epochs) as bar:
        _append(writer, sampler.validation(), starts)
        valid_batches, epoch_size = len(starts) - 1, 0
        while len(seconds) < epochs and 4 * (writer.rows + epoch_size) < disk:
            clock, before = time.perf_counter(), writer.rows
            _append(writer, sampler.epoch(len(seconds), cached_nodes), starts)
            seconds.append(time.perf_counter() - clock)
            epoch_size = writer.rows - before
            bar.advance()
    np.save(draft / STARTS, np.array(starts, np.int64))
    return {
        "valid_batches": valid_batches,
        "epoch_seconds": seconds,
        "neighbor_hits": sampler.lists.hits,
        "neighbor_requests": sampler.lists.requests,
    }


class TraceSource:
    """Reads each epoch's traces from the artifact, and samples later epochs.

    Those go to a file in `work`, for a loader that looks many batches ahead. Without `work`, they are
    sampled as they are asked for.
    """

    def __init__(
        self,
        traces: Artifact[TraceFacts],
        sampler: EpochSampler | None,
        cached_nodes: NodeIds,
        work: Path | None,
    ) -> None:
        self._file, self._starts = RowFile(traces / TRACES), np.load(traces / STARTS)
        self._valid_batches = traces.facts["valid_batches"]
        self._stored_epochs = len(traces.facts["epoch_seconds"])
        self._sampler, self._cached_nodes, self._work = sampler, cached_nodes, work

    def _stored(self, first: int, count: int) -> Iterator[Trace]:
        spans = pairwise(self._starts[first : first + count + 1].tolist())
        return (StoredTrace(self._file, *span) for span in spans)

    def validation(self) -> Iterator[Trace]:
        return self._stored(0, self._valid_batches)

    def epoch(self, epoch: int) -> Iterator[Trace]:
        if epoch < self._stored_epochs:
            steps = (len(self._starts) - 1 - self._valid_batches) // self._stored_epochs
            return self._stored(self._valid_batches + epoch * steps, steps)
        assert self._sampler is not None
        batches = self._sampler.epoch(epoch, self._cached_nodes)
        if self._work is None:
            return batches
        starts, path = [0], self._work / TRACES
        with RowWriter(path, np.int32) as writer:
            _append(writer, batches, starts)
        file = RowFile(path)
        path.unlink()  # its space is freed once the last of its batches has been loaded
        return (StoredTrace(file, *span) for span in pairwise(starts))

    def training(self, epochs: range) -> Iterator[Trace]:
        """Yield each epoch's batches, and after each epoch those of validation."""
        for epoch in epochs:
            yield from self.epoch(epoch)
            yield from self.validation()
