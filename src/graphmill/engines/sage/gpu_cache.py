"""Gathers the first layer's input on a GPU, from the hottest rows there and the host's cache."""

import numpy as np
import torch

from graphmill.engines.sage.gpu_batch import Padded
from graphmill.graph.features import CodedFeatures, Coding, Features, chunk_rows, empty_rows
from graphmill.graph.gpu_rows import GpuRows, gather, gather_mean
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.devices import Gpu
from graphmill.runtime.gpu import device_of, pinned
from graphmill.sampling.batch import Batch, Inputs
from graphmill.sampling.gather import FeatureCache, Fetch, Gatherer, MeansGatherer, SampledGatherer
from graphmill.sampling.plan import Sampling


class _SlotLookup:
    """A gatherer for a sampled outer hop whose rows are all in some table. It only looks them up."""

    def __init__(self, table: Array, slot_of: NodeIds | None) -> None:
        self._table, self._slot_of = table, slot_of

    def requests(self, batch: Batch) -> list[NodeIds]:
        return []

    def gather(self, batch: Batch, fetch: Fetch) -> tuple[Inputs, int]:
        ids = np.concatenate([batch.nodes, batch.outer.neighbors])
        return Inputs(self._table, ids if self._slot_of is None else self._slot_of[ids]), len(ids)


def _upload(features: Features, rows: NodeIds, device: torch.device) -> torch.Tensor:
    step = 4 * chunk_rows(features.width)
    buffer = torch.from_numpy(empty_rows(step, features.width, features.dtype))
    table = buffer.new_empty(len(rows), features.width, device=device)
    for at in range(0, len(rows), len(buffer)):
        some = rows[at : at + len(buffer)]
        features.take(some, buffer.numpy())
        table[at : at + len(some)] = buffer[: len(some)]
    return table


class GpuCache:
    """Uploads some feature rows and pins the host's. Slots number the host's rows first, then the GPU's."""

    gatherer: Gatherer

    def __init__(
        self, features: Features, hottest: NodeIds, hot: NodeIds, sampling: Sampling, gpu: Gpu
    ) -> None:
        """`hottest` rows go to the GPU, and `hot` ones to the host."""
        device, most_rows = device_of(gpu), sampling.most_rows(len(features))[-1]
        self._gpu_tables: list[GpuRows] = []
        self.spare_bytes = gpu.memory
        """The bytes of --gpu-memory that the cached rows leave free."""
        cached = len(hottest) + len(hot)
        self.complete = isinstance(features, CodedFeatures) or cached == len(features)
        """Whether no row is ever read from disk."""
        self.averages = self.complete and not sampling.neighbor_means
        """Whether the outer hop is averaged on the GPU."""
        nothing = empty_rows(0, features.width, features.dtype)
        if isinstance(features, CodedFeatures):
            packed, (*books, size, bits) = features.codes()
            arrays = (None if each is None else torch.from_numpy(each).to(device) for each in books)
            fits = packed.nbytes <= gpu.memory
            table = torch.from_numpy(packed).to(device) if fits else pinned(packed)
            self._gpu_tables = [GpuRows(table, 0, Coding._make([*arrays, size, bits]))]
            self.spare_bytes -= packed.nbytes if fits else 0
            self.gatherer = _SlotLookup(nothing, None)
            return
        if sampling.neighbor_means:
            self.gatherer = means = MeansGatherer(features, hot, most_rows, hottest)
            cache = means.cache
        elif self.complete:
            cache = FeatureCache(features, hot, 0, hottest)
            self.gatherer = _SlotLookup(cache.rows, cache.slot_of)
        else:  # a batch's uncached rows would not fit the budget all at once, so the host averages them
            most_used = np.sort(np.concatenate([hottest, hot])[: len(hot)])
            self.gatherer = SampledGatherer(features, most_used, most_rows, sampling.fanouts[-1])
            return
        table = _upload(features, hottest, device)
        self._gpu_tables = [GpuRows(table, len(cache.rows))]
        self.spare_bytes = max(0, gpu.memory - table.nbytes)
        pinned(cache.rows)

    def fill(self, host: Array, batch: Padded[torch.Tensor], out: torch.Tensor) -> None:
        """Gather a batch's input rows into `out`. `host` is the table that the gatherer named."""
        tables = [*self._gpu_tables, GpuRows(pinned(host))]
        node_rows = out[:, : out.shape[1] // 2] if self.averages else out
        for table in tables:
            gather(table, batch.rows, node_rows)
        if self.averages:
            gather_mean(tables, batch.offsets[0], batch.neighbors[0], out[:, node_rows.shape[1] :])
