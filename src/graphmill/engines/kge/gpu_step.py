"""`Stepper` on a GPU, with the same negatives and masks. The host waits once a window, for the loss."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from graphmill.engines.kge.kernels import gpu_clifford, gpu_losses
from graphmill.engines.kge.kernels.batch import Weights
from graphmill.engines.kge.kernels.gpu_losses import Scored
from graphmill.engines.kge.kernels.gpu_updates import update
from graphmill.engines.kge.kernels.row_updates import EPSILON
from graphmill.engines.kge.plan import Layout, Learning
from graphmill.engines.kge.step import States
from graphmill.graph.gpu_rows import Table, gather
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.devices import Gpu
from graphmill.runtime.gpu import Replayed, device_of, dtype_of, pinned
from graphmill.runtime.kernels.gpu_jit import tile_of, tiles_in
from graphmill.runtime.progress import note


class GpuStepper:
    """The entities in memory are copied to the GPU if they fit there, and are otherwise pinned."""

    def __init__(
        self,
        weights: Weights,
        states: States,
        layout: Layout,
        learning: Learning,
        summed: gpu_losses.SumOverWorkers | None,
        gpu: Gpu,
    ) -> None:
        self._layout, self._learning, self._summed = layout, learning, summed
        self._device, self._dtype, self._host = device_of(gpu), dtype_of(gpu), weights
        large = weights.entities, states.entities
        small = weights.relations, states.relations, weights.algebra, states.gates
        self.on_device = sum(each.nbytes for each in (*large, *small)) <= gpu.memory
        if not self.on_device:
            note("The entity table is larger than --gpu-memory, so it is read from pinned memory.")
        self._large, self._small = (
            [
                (host, torch.empty_like(host, device=self._device))
                for host in map(torch.from_numpy, each)
            ]
            for each in (large * self.on_device, small)
        )
        self._entities, self._entity_state = [each for _, each in self._large] or map(pinned, large)
        self._relations, self._relation_state, self._algebra, self._gate_state = (
            each for _, each in self._small
        )
        zeros = partial(torch.zeros, device=self._device)
        self._triples = zeros(learning.batch_size, 3, dtype=torch.int32)
        self._numbers = zeros(2, dtype=torch.int64)
        """The step's key, and its number."""
        self._slots = zeros(weights.slots.shape, dtype=torch.int64)
        self._loss = zeros((), dtype=torch.float64)
        self._replays = defaultdict[int, Replayed](partial(Replayed, self._device))

    def _copies(self, entities: slice | None) -> list[tuple[torch.Tensor, torch.Tensor]]:
        if entities is None:
            return self._small
        return [(host[entities], device[entities]) for host, device in self._large]

    def loaded(self, entities: slice | None) -> None:
        for host, device in self._copies(entities):
            device.copy_(host)

    def saving(self, entities: slice | None) -> None:
        for host, device in self._copies(entities):
            host.copy_(device)

    def _draw(self, groups: int, count: int) -> torch.Tensor:
        out = self._numbers.new_empty(groups, count)
        gpu_clifford.draw_entities[groups, tiles_in(count, 1024)](
            self._numbers, self._slots, out, len(self._slots), count, 1024
        )
        return out

    def _ids(self, triples: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the rows of entities that the batch reads, and each query's row of the relations."""
        learning, ends = self._learning, triples[:, ::2]
        groups = tiles_in(len(triples), learning.group_size)
        if learning.loss == "bce":
            stride = learning.negatives + 2
            drawn = self._draw(groups, learning.group_size * stride).view(-1, stride)[
                : len(triples)
            ]
            inverse = (drawn[:, :1] & 1).int()
            ids = [torch.where(inverse > 0, ends.flip(1), ends), (drawn[:, 2:] >> 1).int()]
            return torch.cat(ids, 1).flatten(), 2 * triples[:, 1] + inverse[:, 0]
        counting = partial(torch.arange, dtype=torch.int32, device=self._device)
        if learning.negatives:
            negatives = (self._draw(groups, learning.negatives).flatten() >> 1).int()
        else:
            places, sizes = counting(self._resident), self._slots[:, 1]
            slot = torch.searchsorted(sizes.cumsum(0), places, right=True)
            negatives = (places + (self._slots[:, 0] + sizes - sizes.cumsum(0))[slot]).int()
        numbers = torch.add(counting(2), triples[:, 1:2], alpha=2)
        return torch.cat([ends.flatten(), negatives]), numbers.flatten()

    def _score(self, batch: Scored) -> torch.Tensor:
        learning, summed = self._learning, self._summed or (lambda _: None)
        if learning.loss == "bce":
            return gpu_losses.binary_loss(batch, self._layout.components, learning.n3, summed)
        group = 2 * learning.group_size if learning.negatives else len(batch.queries)
        offset = math.log(self._layout.entities / (learning.negatives or self._resident))
        if self._summed or batch.queries.shape[1] > gpu_losses.FUSED_WIDTH:
            return gpu_losses.stored_softmax(batch, group, offset, summed)
        return gpu_losses.fused_softmax(batch, group, offset)

    def _step(self, triples: torch.Tensor) -> None:
        layout, learning, width = self._layout, self._learning, self._entities.shape[1]
        (ids, numbers), empty = self._ids(triples), self._relations.new_empty
        count, binary = len(numbers), learning.loss == "bce"
        queries = empty(count, width, dtype=torch.float32 if binary else self._dtype)
        (rows, d_rows), (own, d_own) = empty(2, len(ids), width), empty(2, count, 2)
        batch = Scored(ids, rows, queries, own, d_rows, empty(count, width), d_own)
        gather(Table(self._entities), ids, rows)

        parts, copies = layout.components, width // layout.components
        cells = tile_of(parts) * tile_of(copies)
        tile, warps = max(1, 1024 // cells), min(16, max(4, cells // 256))
        stride, group = (learning.negatives + 2, 1) if binary else (1, 2)
        given = rows, self._relations, numbers, self._algebra, self._numbers, queries
        sizes = (
            count, stride, group * learning.group_size, float(learning.dropout),
            self._host.first_copy, parts, copies, tile, tile_of(parts), tile_of(copies),
        )  # fmt: skip
        grid = (tiles_in(count, tile),)
        gpu_clifford.make_queries[grid](*given, own, *sizes, num_warps=warps)
        self._loss += self._score(batch)
        d_relations = empty(count, width)
        d_gates = empty(count, parts) if learning.learn_gates and parts > 1 else None
        gpu_clifford.query_gradients[grid](
            *given, batch.d_queries, d_own, d_rows, d_relations, d_gates, float(learning.n3),
            *sizes, num_warps=warps,
        )  # fmt: skip

        steps = self._numbers[1:] if learning.optimizer == "adam" else None
        how = learning.learning_rate, layout.width, steps, self._summed
        update(ids, d_rows, self._entities, self._entity_state, *how)
        update(numbers, d_relations, self._relations, self._relation_state, *how)
        if d_gates is not None:
            self._update_gates(d_gates.sum(0)[1:])

    def _update_gates(self, gradient: torch.Tensor) -> None:
        if self._summed:
            self._summed(gradient)
        spread = self._gate_state.addcmul_(gradient, gradient).sqrt() + EPSILON
        self._algebra[0].addcdiv_(gradient, spread, value=-self._learning.learning_rate)

    def set_rate(self, rate: float) -> None:
        if rate != self._learning.learning_rate:
            self._learning = replace(self._learning, learning_rate=rate)
            self._replays.clear()  # a recorded step has the old rate in it

    @property
    def _resident(self) -> int:
        return int(self._host.slots[:, 1].sum())

    def run(
        self, triples: NodeIds, keys: Array, steps: int, advance: Callable[[float], None]
    ) -> float:
        numbers = np.column_stack([keys.view(np.int64), steps + 1 + np.arange(len(keys))])
        window, numbered = (torch.from_numpy(each).to(self._device) for each in (triples, numbers))
        self._slots.copy_(torch.from_numpy(self._host.slots))
        replayed = self._replays[0 if self._learning.negatives else self._resident]
        self._loss.zero_()
        for batch, own in zip(window.split(len(self._triples)), numbered, strict=True):  # type: ignore[no-untyped-call]
            self._numbers.copy_(own)
            if self._summed or len(batch) < len(self._triples):
                self._step(batch)
            else:
                replayed.run(partial(self._step, self._triples.copy_(batch)))
        advance(len(triples))
        return float(self._loss)
