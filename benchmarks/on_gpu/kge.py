"""ComplEx of width 128 on 5M entities, against 1,000 shared negatives, with row Adagrad and N3."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from graphmill import KgeConfig
from graphmill.engines.kge.gpu_step import GpuStepper
from graphmill.engines.kge.kernels.batch import Weights, draw_entity
from graphmill.engines.kge.kernels.clifford import algebra_of
from graphmill.engines.kge.plan import WINDOW, KgePlan, make_plan
from graphmill.engines.kge.step import OptimizerStates
from graphmill.graph.features import empty_rows
from graphmill.runtime.devices import Gpu, interpreted
from graphmill.runtime.gpu import device_of
from graphmill.runtime.kernels.jit import mix
from graphmill.runtime.memory import Budget
from on_gpu.timing import gap, timed

WIDTH, NEGATIVES, RELATIONS = 128, 1000, 32


class Plain:
    """The same updates under autograd, on the rows that a batch touches."""

    def __init__(self, tables: list[np.ndarray], plan: KgePlan, device: torch.device) -> None:
        self.tables = [torch.tensor(each, device=device) for each in tables]
        self._sums = [each.new_zeros(len(each)) for each in self.tables]
        self._learning = plan.learning

    def step(self, triples: torch.Tensor, drawn: torch.Tensor) -> torch.Tensor:
        groups, ends = len(drawn), triples[:, ::2]
        ids = torch.cat([ends.flatten(), drawn.flatten()])
        numbers = (2 * triples[:, 1:2] + torch.arange(2, device=ids.device)).flatten()
        leaves = [
            table[own].requires_grad_()
            for table, own in zip(self.tables, (ids, numbers), strict=True)
        ]
        (sources, negatives), relations = leaves[0].split([len(numbers), drawn.numel()]), leaves[1]
        (a, b), (c, d) = sources.chunk(2, 1), relations.chunk(2, 1)
        queries = torch.cat([a * c - b * d, a * d + b * c], 1)
        right = (queries * sources.view(-1, 2, WIDTH).flip(1).flatten(0, 1)).sum(1)
        itself = (
            (queries * sources).sum(1).masked_fill((ends == ends.flip(1)).flatten(), -torch.inf)
        )
        scores = queries.view(groups, -1, WIDTH) @ negatives.view(groups, -1, WIDTH).mT
        rest = scores.logsumexp(2).flatten() + math.log(len(self.tables[0]) / NEGATIVES)
        loss = (torch.stack([right, itself, rest]).logsumexp(0) - right).sum()
        penalty = 2 * a.hypot(b).pow(3).sum() + c.hypot(d).pow(3).sum()
        gradients = torch.autograd.grad(loss + self._learning.n3 * penalty, leaves)
        for table, sums, own, gradient in zip(
            self.tables, self._sums, (ids, numbers), gradients, strict=True
        ):
            rows, places = own.unique(return_inverse=True)
            total = gradient.new_zeros(len(rows), WIDTH).index_add_(0, places, gradient)
            sums[rows] = squares = sums[rows] + total.square().mean(1)
            change = total / (squares.sqrt() + 1e-10)[:, None]
            table.index_add_(0, rows, change, alpha=-self._learning.learning_rate)
        return loss.detach()

    def run(self, triples: torch.Tensor) -> None:
        for batch in triples.split(self._learning.batch_size):
            shape = len(batch) // self._learning.group_size, NEGATIVES
            self.step(batch, torch.randint(len(self.tables[0]), shape, device=batch.device))


def stepper_on(gpu: Gpu, tables: list[np.ndarray], plan: KgePlan) -> tuple[GpuStepper, Weights]:
    own, sums = ([empty_rows(len(each), width) for each in tables] for width in (WIDTH, 1))
    own[0][:], own[1][:] = tables
    weights = Weights(*own, algebra_of(np.ones(1), 0), 0, np.array([[0, len(own[0])]]))
    states = OptimizerStates(*sums, np.zeros(1, np.float32))
    stepper = GpuStepper(weights, states, plan.layout, plan.learning, None, gpu)
    stepper.loaded(None), stepper.loaded(slice(None))
    return stepper, weights


def first_negatives(entities: int, groups: int) -> torch.Tensor:
    """As the step with key 0 draws them."""
    slots, streams = (
        np.array([[0, entities]]),
        (np.uint64(mix(np.uint64(i))) for i in range(groups)),
    )
    return torch.tensor([[draw_entity(slots, own, k) for k in range(NEGATIVES)] for own in streams])


def run(gpu: Gpu, folder: Path, scale: float) -> Iterator[dict]:
    entities, device, count = (
        max(5000, int(5e6 * scale)),
        device_of(gpu),
        max(1024 if scale >= 0.001 else 32, int(WINDOW * scale)),
    )
    tables = [
        0.3 * torch.randn(rows, WIDTH, device=device).cpu().numpy()
        for rows in (entities, 2 * RELATIONS)
    ]
    triples = np.random.default_rng(0).integers(
        [entities, RELATIONS, entities], size=(count, 3), dtype=np.int32
    )
    on_device = torch.from_numpy(triples).to(device).long()
    sides = {
        "graphmill": gpu,
        "graphmill, bf16": replace(gpu, precision="bf16"),
        "graphmill, table in pinned memory": replace(gpu, memory=0),
    }
    if interpreted():  # It cannot multiply in bf16.
        del sides["graphmill, bf16"]
    for group, batch in ((1024, 65536), (128, 8192)) if scale >= 0.001 else ((32, 32),):
        config = KgeConfig(
            width=WIDTH,
            shared_negatives=NEGATIVES,
            group_size=group,
            batch_size=batch,
            n3=0.001,
            dropout=0.0,
        )
        plan = make_plan(config, entities, RELATIONS, count, 1, Budget(1 << 40, 0))
        batch, plain, found = plan.learning.batch_size, Plain(tables, plan, device), {}
        plain.step(on_device[:batch], first_negatives(entities, batch // group).to(device))
        touched = triples[:batch, ::2].ravel()
        expected = plain.tables[0][torch.from_numpy(touched).long()].cpu() - torch.from_numpy(
            tables[0][touched]
        )
        for name, own in sides.items():
            stepper, weights = stepper_on(own, tables, plan)
            keys = np.arange(count // batch, dtype=np.uint64)
            stepper.run(triples[:batch], keys[:1], 0, int)
            stepper.saving(slice(None))
            moved = torch.from_numpy(weights.entities[touched] - tables[0][touched])
            difference = gap(moved, expected, 3e-2 if "bf16" in name else 1e-2, name)
            fresh = (keys + np.uint64(len(keys) * i) for i in range(1, 99))
            found[name] = timed(lambda: stepper.run(triples, next(fresh), 1, int), 5)[0], difference  # noqa: B023
        found["plain torch"] = timed(partial(plain.run, on_device), 3)[0], ""
        for name, (seconds, difference) in found.items():
            yield {
                "group, batch": f"{group:,}, {batch:,}",
                "": name,
                "triples a second": f"{count / seconds / 1e6:.1f}M",
                "ratio": f"{seconds / found['graphmill'][0]:.1f}",
                "difference": difference,
            }
