"""Takes training steps on a GPU, with the same negatives and dropout masks as the CPU's `Stepper`.

The host waits for the GPU only once in each window of triples, to read the loss.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from graphmill.engines.kge.kernels import gpu_clifford, gpu_losses
from graphmill.engines.kge.kernels.batch import Weights
from graphmill.engines.kge.kernels.gpu_losses import GpuBatch
from graphmill.engines.kge.kernels.gpu_updates import update
from graphmill.engines.kge.kernels.row_updates import EPSILON
from graphmill.engines.kge.plan import KgeLearning, TableLayout
from graphmill.engines.kge.step import OptimizerStates
from graphmill.graph.gpu_rows import GpuRows, gather
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.devices import Gpu
from graphmill.runtime.gpu import ReplayedStep, device_of, dtype_of, pinned
from graphmill.runtime.kernels.gpu_jit import tile_of, tiles_in
from graphmill.runtime.progress import note


class GpuStepper:
    """Updates the weights on a GPU: `loaded` uploads them, and `saving` copies them back to the host.

    An entity table that does not fit there is pinned in host memory, and updated in place.
    """

    def __init__(
        self,
        weights: Weights,
        states: OptimizerStates,
        layout: TableLayout,
        learning: KgeLearning,
        all_reduce: gpu_losses.AllReduce | None,
        gpu: Gpu,
    ) -> None:
        self._layout, self._learning, self._all_reduce = layout, learning, all_reduce
        self._device, self._dtype, self._host = device_of(gpu), dtype_of(gpu), weights
        large = weights.entities, states.entities
        small = weights.relations, states.relations, weights.algebra, states.gates
        self.on_device = sum(each.nbytes for each in (*large, *small)) <= gpu.memory
        if not self.on_device:
            note("The entity table is larger than --gpu-memory, so it is read from pinned memory.")
        self._entity_copies = self._with_copies(large if self.on_device else ())
        self._other_copies = self._with_copies(small)
        tables = [copy for _, copy in self._entity_copies] or map(pinned, large)
        self._entities, self._entity_state = tables
        others = [copy for _, copy in self._other_copies]
        self._relations, self._relation_state, self._algebra, self._gate_state = others
        zeros = partial(torch.zeros, device=self._device)
        self._triples = zeros(learning.batch_size, 3, dtype=torch.int32)
        self._key_and_step = zeros(2, dtype=torch.int64)
        self._slots = zeros(weights.slots.shape, dtype=torch.int64)
        self._loss = zeros((), dtype=torch.float64)
        self._replays = defaultdict[int, ReplayedStep](partial(ReplayedStep, self._device))

    def _with_copies(self, arrays: tuple[Array, ...]) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Pair each array in host memory with room for its copy on the GPU."""
        hosts = map(torch.from_numpy, arrays)
        return [(host, torch.empty_like(host, device=self._device)) for host in hosts]

    def _copies(self, entities: slice | None) -> list[tuple[torch.Tensor, torch.Tensor]]:
        if entities is None:
            return self._other_copies
        return [(host[entities], device[entities]) for host, device in self._entity_copies]

    def loaded(self, entities: slice | None) -> None:
        for host, device in self._copies(entities):
            device.copy_(host)

    def saving(self, entities: slice | None) -> None:
        for host, device in self._copies(entities):
            host.copy_(device)

    def _draw(self, groups: int, count: int) -> torch.Tensor:
        """Return (groups, count) random draws, each twice an entity's row plus a random bit."""
        out = self._key_and_step.new_empty(groups, count)
        gpu_clifford.draw_entities[groups, tiles_in(count, 1024)](
            self._key_and_step, self._slots, out, len(self._slots), count, 1024
        )
        return out

    def _ids(self, triples: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the rows of entities that the batch reads, and each query's row of the relations."""
        learning, ends = self._learning, triples[:, ::2]
        groups = tiles_in(len(triples), learning.group_size)
        if learning.loss == "bce":
            stride = learning.negatives + 2
            drawn = self._draw(groups, learning.group_size * stride)
            drawn = drawn.view(-1, stride)[: len(triples)]
            inverse = (drawn[:, :1] & 1).int()
            ids = [torch.where(inverse > 0, ends.flip(1), ends), (drawn[:, 2:] >> 1).int()]
            return torch.cat(ids, 1).flatten(), 2 * triples[:, 1] + inverse[:, 0]
        arange = partial(torch.arange, dtype=torch.int32, device=self._device)
        if learning.negatives:
            negatives = (self._draw(groups, learning.negatives).flatten() >> 1).int()
        else:
            places, sizes = arange(self._resident), self._slots[:, 1]
            slot = torch.searchsorted(sizes.cumsum(0), places, right=True)
            negatives = (places + (self._slots[:, 0] + sizes - sizes.cumsum(0))[slot]).int()
        relation_rows = torch.add(arange(2), triples[:, 1:2], alpha=2)
        return torch.cat([ends.flatten(), negatives]), relation_rows.flatten()

    def _score(self, batch: GpuBatch) -> torch.Tensor:
        learning, all_reduce = self._learning, self._all_reduce or (lambda _: None)
        if learning.loss == "bce":
            return gpu_losses.binary_loss(batch, self._layout.components, learning.n3, all_reduce)
        group = 2 * learning.group_size if learning.negatives else len(batch.queries)
        offset = math.log(self._layout.entities / (learning.negatives or self._resident))
        if self._all_reduce or batch.queries.shape[1] > gpu_losses.FUSED_WIDTH:
            return gpu_losses.stored_softmax(batch, group, offset, all_reduce)
        return gpu_losses.fused_softmax(batch, group, offset)

    def _step(self, triples: torch.Tensor) -> None:
        layout, learning, width = self._layout, self._learning, self._entities.shape[1]
        ids, relation_rows = self._ids(triples)
        empty = self._relations.new_empty
        count, binary = len(relation_rows), learning.loss == "bce"
        queries = empty(count, width, dtype=torch.float32 if binary else self._dtype)
        (rows, d_rows), (pair_scores, d_pair_scores) = empty(2, len(ids), width), empty(2, count, 2)
        d_queries = empty(count, width)
        batch = GpuBatch(ids, rows, queries, pair_scores, d_rows, d_queries, d_pair_scores)
        gather(GpuRows(self._entities), ids, rows)

        components, copies = layout.components, width // layout.components
        cells = tile_of(components) * tile_of(copies)
        tile, warps = max(1, 1024 // cells), min(16, max(4, cells // 256))
        stride, group = (learning.negatives + 2, 1) if binary else (1, 2)
        inputs = rows, self._relations, relation_rows, self._algebra, self._key_and_step, queries
        sizes = (
            count, stride, group * learning.group_size, float(learning.dropout),
            self._host.first_copy, components, copies, tile, tile_of(components), tile_of(copies),
        )  # fmt: skip
        grid = (tiles_in(count, tile),)
        gpu_clifford.make_queries[grid](*inputs, pair_scores, *sizes, num_warps=warps)
        self._loss += self._score(batch)
        d_relations = empty(count, width)
        d_gates = empty(count, components) if learning.learn_gates and components > 1 else None
        gpu_clifford.query_gradients[grid](
            *inputs, batch.d_queries, d_pair_scores, d_rows, d_relations, d_gates, float(learning.n3),
            *sizes, num_warps=warps,
        )  # fmt: skip

        steps = self._key_and_step[1:] if learning.optimizer == "adam" else None
        optimizer = learning.learning_rate, layout.width, steps, self._all_reduce
        update(ids, d_rows, self._entities, self._entity_state, *optimizer)
        update(relation_rows, d_relations, self._relations, self._relation_state, *optimizer)
        if d_gates is not None:
            self._update_gates(d_gates.sum(0)[1:])

    def _update_gates(self, gradient: torch.Tensor) -> None:
        if self._all_reduce:
            self._all_reduce(gradient)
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
        window = torch.from_numpy(triples).to(self._device)
        numbered = torch.from_numpy(numbers).to(self._device)
        self._slots.copy_(torch.from_numpy(self._host.slots))
        replayed = self._replays[0 if self._learning.negatives else self._resident]
        self._loss.zero_()
        for batch, key_and_step in zip(window.split(len(self._triples)), numbered, strict=True):  # type: ignore[no-untyped-call]
            self._key_and_step.copy_(key_and_step)
            if self._all_reduce or len(batch) < len(self._triples):
                self._step(batch)
            else:
                replayed.run(partial(self._step, self._triples.copy_(batch)))
        advance(len(triples))
        return float(self._loss)
