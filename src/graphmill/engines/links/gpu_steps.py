"""Trains the items' vectors on a GPU, with the CPU's examples and negatives. A step is one launch."""

import numpy as np
import torch

from graphmill.engines.links.kernels.gpu_towers import apply_runs
from graphmill.engines.links.kernels.softmax import CONTEXT, GROUP, TARGETS, group_of
from graphmill.engines.links.kernels.towers import lay_out
from graphmill.engines.links.plan import TowerLearning
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.devices import Gpu
from graphmill.runtime.gpu import ReplayedStep, device_of
from graphmill.runtime.kernels.gpu_jit import tile_of, tiles_in
from graphmill.runtime.threads import for_each

CELLS = 1024
"""One program of the update holds this many numbers of the vectors."""


class GpuSteps:
    """Trains copies of `vectors` and `state` on the GPU. `end_epoch` writes them back over the host's.

    The sum of a user's context items must pick each target item out from its group's shared negatives, by
    a softmax over cosines. `state` is Adagrad's sum of squared gradients for each item, and `cumulative`
    the running sum of the items' chances of being a negative. A step has `groups` of GROUP examples.
    """

    def __init__(
        self,
        vectors: Rows,
        state: Rows,
        cumulative: Array,
        groups: int,
        plan: TowerLearning,
        gpu: Gpu,
    ) -> None:
        self._on_host, self._cumulative, self._plan = (vectors, state), cumulative, plan
        self._vectors, self._state = (
            torch.from_numpy(each).to(device_of(gpu), copy=True) for each in self._on_host
        )
        places = plan.negatives + GROUP * (TARGETS + CONTEXT + 1)
        ids = np.zeros((groups, places), np.int32)
        self._host_layout = ids, np.zeros((groups, places, 2), np.int32)
        self._ids, self._updates = (
            self._vectors.new_zeros(each.shape, dtype=torch.int32) for each in self._host_layout
        )
        self._totals = self._vectors.new_zeros(2, dtype=torch.float64)
        self._replayed = ReplayedStep(device_of(gpu))

    @property
    def tables(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        return [(self._vectors, self._state)]

    def reload(self) -> None:
        """The steps keep nothing that is derived from the `tables`."""

    def _gradients(self) -> torch.Tensor:
        """Return the gradient of each group's negatives, targets and contexts, and add up the loss."""
        groups, drawn, present = len(self._ids), self._plan.negatives, self._ids >= 0
        rows = self._vectors[self._ids.clamp(min=0)] * present[..., None]
        target_count = GROUP * TARGETS
        contexts = rows[:, drawn + target_count :].view(groups, GROUP, CONTEXT + 1, -1).sum(2)
        leaves = torch.cat([rows[:, : drawn + target_count], contexts], 1).requires_grad_()
        units = leaves * (leaves.square().sum(-1, keepdim=True) + 1e-12).rsqrt()
        sharpness = 1 / self._plan.temperature
        negatives, targets = units[:, :drawn], units[:, drawn : drawn + target_count]
        users = units[:, drawn + target_count :]
        real = present[:, drawn : drawn + target_count].view(groups, GROUP, -1)
        others = ((users @ negatives.mT - 1) * sharpness).exp().sum(2, keepdim=True) + 1e-30
        cosines = (targets.view(groups, GROUP, TARGETS, -1) * users[:, :, None]).sum(3)
        logits = (cosines - 1) * sharpness
        loss = (((logits.exp() + others).log() - logits) * real).sum()
        self._totals += torch.stack([loss.detach(), real.sum()])
        return torch.autograd.grad(loss, leaves)[0].contiguous()

    def _learn(self) -> None:
        """Sort the (item, row of gradients) updates by item, and apply them by Adagrad, in place."""
        gradients = self._gradients()
        groups, group_rows, width = gradients.shape
        firsts = group_rows * torch.arange(groups, device=gradients.device)[:, None]
        items, order = self._updates[..., 0].flatten().sort(stable=True)
        rows = (self._updates[..., 1] + firsts).flatten()[order]
        tile = max(1, CELLS // tile_of(width))
        apply_runs[(tiles_in(len(items), tile),)](
            items, rows, gradients, self._vectors, self._state, float(self._plan.learning_rate),
            len(items), width, tile, tile_of(width),
        )  # fmt: skip

    def step(self, items: NodeIds, examples: NodeIds, key: int) -> None:
        """Take one step on `examples`, which hold ranges of `items`. `key` decides the negatives."""
        ids, updates = self._host_layout

        def lay(group: int) -> None:
            some, stream = group_of(examples, key, group)
            lay_out(items, some, self._cumulative, stream, ids[group], updates[group])

        for_each(lay, range(len(ids)))
        self._ids.copy_(torch.from_numpy(ids))
        self._updates.copy_(torch.from_numpy(updates))
        self._replayed.run(self._learn)

    def end_epoch(self) -> Array:
        """Copy the vectors back to host memory, and return the sum and the count of the epoch's losses."""
        for host, device in zip(self._on_host, (self._vectors, self._state), strict=True):
            torch.from_numpy(host).copy_(device)
        totals = self._totals.cpu().numpy().copy()
        self._totals.zero_()
        return totals
